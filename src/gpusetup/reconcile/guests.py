"""Libraries that live inside a toolkit, or beside one."""

from collections.abc import Iterator, Sequence

from gpusetup import versions
from gpusetup.errors import Finding
from gpusetup.kinds import KINDS, build_of
from gpusetup.kinds.content import find
from gpusetup.kinds.libraries import suits
from gpusetup.model.change import Why
from gpusetup.model.operation import Operation
from gpusetup.model.tree import Tree
from gpusetup.paths import key_for
from gpusetup.reconcile.draft import Draft
from gpusetup.state.machine import Machine, owner_of
from gpusetup.system.files import real_parent


def clear_other_copy(draft: Draft, wanted: Tree) -> None:
    """Versions must never lie over one another, so all of a hand-copied one is in the way."""
    install = draft.install
    for path in sorted(set(map(real_parent, find(install.target, *KINDS[install.kind].marks)))):
        found = draft.machine.look(path)
        if found and not owner_of(path, draft.others) and key_for(install.target, path) not in wanted:
            draft.overrule(path, found, None, Why.OTHER_COPY, (KINDS[install.kind].title,))


def check_guests(operations: Sequence[Operation], after: Machine) -> Iterator[Finding]:
    """`after` is the machine as all the revisions would leave it."""
    changing = {operation.install.id for operation in operations if operation.changed}
    for library in (receipt for receipt in after.state.receipts.values() if KINDS[receipt.kind].library):
        hosts = [(library.target, "cuda")] if library.guest else library.needs
        toolkit = next((after.state.receipts.get(host) for host in hosts if host[1] == "cuda"), None)
        if (
            library.guest
            and library.id in changing
            and ".." in build_of(library).include + build_of(library).lib
        ):
            message = f"{library.name}: the include or lib64 of {library.target} leads out of that folder"
            yield Finding("error", message, "Give the library a `target` of its own.")
        if not toolkit or changing.isdisjoint((library.id, toolkit.id)):
            continue
        if library.guest and not suits(library.package.cuda, toolkit.version):
            built = f"{library.label} in {toolkit.target}, which is built for CUDA {library.package.cuda}"
            fix = f"Uninstall {library.name} first, or put the new toolkit at another target."
            yield Finding("error", f"{toolkit.label} would break {built}", fix)
        absent = " and ".join(part for part in ("cublas", "nvrtc") if part not in toolkit.package.parts)
        if absent and library.kind == "cudnn" and versions.fields(library.version) >= (8,):
            message = f"{library.label} loads {absent} when it runs, which {toolkit.label} is without"
            yield Finding("warning", message, f"Add that to the `parts` of {toolkit.name}.")
