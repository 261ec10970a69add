"""Work out what a runfile's driver needs, judging by the machine and not by the receipt.

Disabling nouveau takes two runs. The first blacklists it and asks for a reboot, and only the second can run
the installer.
"""

import os
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.common import versions
from gpusetup.common.digests import hash_text
from gpusetup.common.errors import Finding
from gpusetup.host import hardware, kernel
from gpusetup.host.driver import installed, runfile, runfile_log
from gpusetup.host.driver.runfile_log import LoggedFile
from gpusetup.installation.backends.base import make_run_change
from gpusetup.installation.backends.driver import common, dkms
from gpusetup.installation.backends.driver.runfile.commands import (
    make_installer_command,
    make_uninstall_commands,
)
from gpusetup.installation.state.machine import Machine
from gpusetup.model.change import Change, Reason
from gpusetup.model.plan import DriverSettings
from gpusetup.model.receipt import DriverRecord, Receipt
from gpusetup.package_managers.hints import suggest_header_metapackages
from gpusetup.system.sysroot import find_system_program


class RunfileWork(Struct, frozen=True):
    """What has to be done to install a runfile's driver."""

    settings: DriverSettings  # If the installer is due, what the plan left unset is decided for this machine.
    runs_installer: bool = False
    waits_for_reboot: bool = False  # The installer cannot run until nouveau is gone.
    # These two are mended without the installer, which cannot run while the GPU is in use.
    damaged_files: tuple[LoggedFile, ...] = ()
    kernels_for_dkms: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()

    @property
    def needs_runfile(self) -> bool:
        return self.runs_installer or bool(self.damaged_files)

    def list_changes(self, receipt: Receipt) -> list[Change]:
        changes = [describe_repair(receipt, file) for file in self.damaged_files]
        for release in self.kernels_for_dkms:
            changes.append(make_run_change(receipt, dkms.make_command(receipt.version, release)))
        if self.runs_installer:
            name = receipt.package.artifacts[0].name
            command = make_installer_command(name, self.settings, receipt, receipt.version)
            changes.append(make_run_change(receipt, command))
        return changes


def plan_install(
    receipt: Receipt, settings: DriverSettings, machine: Machine, *, skip_checks: bool
) -> RunfileWork:
    """Return the work that is due. `machine` must already include the component's own `packages`."""
    record = receipt.driver
    is_nouveau_in_the_way = settings.kernel_modules and not kernel.is_image() and hardware.is_nouveau_active()
    waits_for_reboot = settings.disable_nouveau and is_nouveau_in_the_way
    # The record has a digest of the settings as of the installer's last run, or "" if it has never run.
    is_due = record.unfinished or record.settings not in ("", hash_settings(settings))
    if not is_due and (work := _plan_without_installer(receipt, settings)):
        return replace(work, waits_for_reboot=waits_for_reboot)

    settings, findings = _prepare_installer(receipt, settings, machine, skip_checks=skip_checks)
    has_rebooted = record.boot_id not in ("", kernel.read_boot_id())
    if waits_for_reboot and not has_rebooted:
        fix = "Reboot, then apply again to continue."
        findings.append(Finding("note", "the installer cannot run while nouveau is active", fix))
    return RunfileWork(
        settings,
        runs_installer=not waits_for_reboot,
        waits_for_reboot=waits_for_reboot,
        findings=tuple(findings),
    )


def _plan_without_installer(receipt: Receipt, settings: DriverSettings) -> RunfileWork | None:
    """Return the repairs that an installed driver needs, if any, or None if only the installer will do."""
    if is_logged(receipt):
        version = runfile_log.read_version()
        damaged_files = runfile_log.find_damaged_files(hash_all=False)
        releases = _list_kernels_for_dkms(settings, version)
        has_modules = common.has_kernel_module(settings, version) or installed.choose_kernel() in releases
        lacks_modules = settings.kernel_modules and not has_modules
        if lacks_modules or any(map(runfile_log.is_dkms_settings, damaged_files)):
            return None
        if damaged_files or releases:
            return RunfileWork(settings, damaged_files=tuple(damaged_files), kernels_for_dkms=tuple(releases))
    if not is_installed(settings, receipt.version):
        return None
    warnings = dkms.check_newer_kernel(installed.read_version()) if settings.kernel_modules else ()
    return RunfileWork(settings, findings=tuple(warnings))


def _list_kernels_for_dkms(settings: DriverSettings, version: str) -> list[str]:
    """Return the kernels that lack the modules, as far as DKMS can build them."""
    if not settings.kernel_modules or not dkms.find_source(version):
        return []
    # It has the source of only one flavour, so it cannot replace a module of the other.
    releases = dkms.list_kernels_to_build_for(DriverSettings(), version)
    return list(filter(kernel.has_headers, releases))


def describe_repair(receipt: Receipt, file: LoggedFile) -> Change:
    if os.path.lexists(file.path):
        return Change(receipt.name, "replace", file.path, reason=Reason.EDITED, is_made_by_program=True)
    return Change(receipt.name, "create", file.path, reason=Reason.MISSING, is_made_by_program=True)


def plan_removal(receipt: Receipt) -> list[Change]:
    if not is_ours(receipt.driver, installed.read_version()):
        return []
    return [make_run_change(receipt, command) for command in make_uninstall_commands(receipt)]


def is_logged(receipt: Receipt) -> bool:
    """Return whether the installer's log lists the files of this very install."""
    version = runfile_log.read_version()
    return is_ours(receipt.driver, version) and versions.matches(receipt.version, version)


def is_installed(settings: DriverSettings, version: str) -> bool:
    """Return whether this version is installed, with everything that the settings call for."""
    installed_version = common.find_complete_version(settings)
    return bool(installed_version) and versions.matches(version, installed_version)


def is_ours(record: DriverRecord, installed_version: str) -> bool:
    """Return whether the installed driver has a version for which gpusetup has run the installer."""
    return bool(installed_version) and any(
        versions.can_be_same(installed_version, tried) for tried in record.tried
    )


def hash_settings(settings: DriverSettings) -> str:
    """Return a digest of the keys that take effect only when the installer runs.

    The receipt stores this in place of the keys, since `args` may be private.
    """
    keys = (settings.dkms, settings.opengl is False, sorted(settings.signing.items()), settings.args)
    return hash_text(ascii(keys))[:16]


def _prepare_installer(
    receipt: Receipt, settings: DriverSettings, machine: Machine, *, skip_checks: bool
) -> tuple[DriverSettings, list[Finding]]:
    """Return the settings that the installer will run with, and the findings of checking the machine."""
    gpus = machine.hardware().gpus
    installed_version = installed.read_version()
    new_packages = [name for name, version in machine.planned_packages.items() if version]
    has_dkms = "dkms" in new_packages or bool(find_system_program("dkms"))

    findings = list(_warn_without_dkms(settings, receipt.version, has_dkms))
    settings = runfile.fill_in_settings(settings, receipt.version, gpus, has_dkms)
    if settings.dkms and settings.kernel_modules:
        findings += _warn_without_future_headers(new_packages)
    unmanaged_version = "" if is_ours(receipt.driver, installed_version) else installed_version
    findings += runfile.check_mandatory_conditions(settings, unmanaged_version)
    findings += _check_no_packaged_driver(new_packages)
    if not skip_checks:
        for finding in runfile.check_required_tools(settings):
            findings.append(_soften_missing_tool(finding) if new_packages else finding)
        findings += runfile.check_can_install(settings, receipt.version, gpus)
    return settings, findings


def _check_no_packaged_driver(new_packages: list[str]) -> Iterator[Finding]:
    if package := common.find_driver_package_in(new_packages):
        message = f"the plan's packages bring {package}, and a runfile over a packaged driver breaks both"
        yield Finding("error", message, "Write `source: system`, or do without those packages.")


def _soften_missing_tool(error: Finding) -> Finding:
    """Turn the error into a warning, since the plan's packages may yet provide the tool."""
    message = f"{error.message}; unless the plan's packages bring that, the installer will not be run"
    return Finding("warning", message, error.fix)


def _warn_without_dkms(settings: DriverSettings, version: str, has_dkms: bool) -> Iterator[Finding]:
    """Warn if the plan leaves `dkms` unset, and DKMS cannot be used."""
    if settings.dkms is not None or not settings.kernel_modules:
        return
    message = "without DKMS, the next kernel update loses the driver"
    if runfile.dkms_drops_signing(settings, version):
        fix = f"Driver {version} cannot sign modules with DKMS. Apply the plan after each kernel update."
        yield Finding("warning", message, fix)
    elif not has_dkms:
        yield Finding("warning", message, "Install dkms first, or name it under `packages`.")


def _warn_without_future_headers(new_packages: list[str]) -> Iterator[Finding]:
    if missing := [name for name in suggest_header_metapackages() if name not in new_packages]:
        message = "the next kernel will come without its headers, so DKMS cannot give it the driver"
        yield Finding("warning", message, f"Install {' and '.join(missing)}, or name that under `packages`.")
