"""Check the libraries that are installed into a toolkit, or beside one that they depend on."""

from collections.abc import Iterator, Mapping

from gpusetup.common.errors import Finding, attribute_to
from gpusetup.common.paths import key_of_path
from gpusetup.installation.reconcile.change_set import ChangeSet
from gpusetup.installation.state.machine import Machine
from gpusetup.model.change import Reason
from gpusetup.model.plan import AD_HOC_PLAN
from gpusetup.model.receipt import TOOLKIT, InstallId, Receipt
from gpusetup.model.tree import Tree
from gpusetup.products.kinds import KINDS, build_of, kind_of
from gpusetup.products.kinds.cuda_versions import is_cuda_compatible
from gpusetup.products.kinds.library import find_toolkit_part
from gpusetup.system.files import glob_in, resolve_parent_links


def remove_manual_copy(changes: ChangeSet, wanted: Tree) -> None:
    """Treat every file of a copy that was put into the toolkit by hand as a conflict.

    Even files that the new version would not overwrite must go, since two versions must never be mixed.
    """
    target, kind = changes.receipt.target, KINDS[changes.receipt.kind]
    for path in sorted(set(map(resolve_parent_links, glob_in(target, *kind.marker_globs)))):
        found = changes.machine.disk.entry_at(path)
        if found and not changes.other_owner_of(path) and key_of_path(target, path) not in wanted:
            changes.replace_if_forced(path, found, None, Reason.OTHER_COPY, names=(kind.title,))


def check_libraries_suit_toolkits(changing: Mapping[InstallId, str], after: Machine) -> Iterator[Finding]:
    """Check each library against its toolkit, if either changes.

    `changing` has the component's name for each install that changes, and `after` is the resulting machine.
    """
    for library in after.installs.receipts.values():
        if not kind_of(library).is_library:
            continue
        build = build_of(library)
        # These directories are relative to the target, so `..` in either leads out of it.
        if library.id in changing and ".." in build.include_dir + build.lib_dir:
            message = f"the include or lib64 of {library.target} points outside that directory"
            error = Finding("error", message, "Give the library a `target` of its own.")
            yield from attribute_to(changing[library.id], [error])
        toolkit = _find_toolkit(library, after)
        if toolkit and (changed_component := changing.get(toolkit.id) or changing.get(library.id)):
            yield from attribute_to(changed_component, _check_cuda_version(library, toolkit))
            yield from _check_toolkit_parts(library, toolkit)
        if not toolkit and library.id in changing:
            yield from _check_has_own_libraries(library)


def _find_toolkit(library: Receipt, machine: Machine) -> Receipt | None:
    candidates = [library.toolkit_id] if library.toolkit_id else library.needs
    for target, slot in candidates:
        if slot == TOOLKIT:
            return machine.installs.receipts.get((target, slot))
    return None


def _check_cuda_version(library: Receipt, toolkit: Receipt) -> Iterator[Finding]:
    if library.is_in_toolkit and not is_cuda_compatible(library.package.cuda, toolkit.version):
        description = f"{library.label} in {toolkit.target}, which is built for CUDA {library.package.cuda}"
        fix = f"Uninstall {library.name} first, or put the new toolkit at another target."
        yield Finding("error", f"{toolkit.label} would break {description}", fix)


def _list_own_parts(library: Receipt) -> list[str]:
    """Return the parts of CUDA whose shared libraries a library has brought itself."""
    return [find_toolkit_part(artifact.name) for artifact in library.package.artifacts]


def _check_has_own_libraries(library: Receipt) -> Iterator[Finding]:
    """Warn of a library from an index that was pinned beside a toolkit, and no longer has one."""
    kind = kind_of(library)
    is_from_index = any(artifact.index for artifact in library.package.artifacts)
    missing = [
        part for part in kind.loaded_toolkit_parts(library.version) if part not in _list_own_parts(library)
    ]
    if missing and is_from_index and not kind.loads_parts_late and not library.is_in_toolkit:
        message = f"{library.label} needs {' and '.join(missing)}, and has no toolkit to load that from"
        yield Finding("warning", message, "`apply --upgrade`, or `lock --upgrade`, brings that with it.")


def _check_toolkit_parts(library: Receipt, toolkit: Receipt) -> Iterator[Finding]:
    required_parts = kind_of(library).required_toolkit_parts(library.version)
    present_parts = (*toolkit.package.parts, *_list_own_parts(library))
    missing = [part for part in required_parts if part not in present_parts]
    if not missing:
        return
    message = f"{library.label} needs {' and '.join(missing)}, which {toolkit.label} does not include"
    fix = f"Add that to the `parts` of {toolkit.name}."
    if toolkit.plans.keys() == {AD_HOC_PLAN}:
        fix = f"`gpusetup install cuda@{toolkit.version} --parts {','.join(missing)}` adds that."
    yield Finding("warning", message, fix)
