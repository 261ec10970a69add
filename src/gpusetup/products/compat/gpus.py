"""Identify GPUs by PCI id or by name as people type it, and decide which drivers they can use."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from gpusetup.common.errors import RefusedError
from gpusetup.common.versions import to_numbers
from gpusetup.products.compat import facts
from gpusetup.products.compat.stack import Gpu
from gpusetup.products.tables import Row

_CAPABILITY = r"[0-9]{1,2}\.[0-9]"
_IGNORED_WORDS = ("nvidia", "geforce", "tesla", "gpu")


def make_gpu_from_row(row: Row) -> Gpu:
    return Gpu(row["name"], row["compute_capability"], row["last_branch"])


def find_by_pci_id(device: str) -> Gpu | None:
    for row in facts.read_rows("gpus"):
        if device in row["pci_ids"].split():
            return make_gpu_from_row(row)
    return None


def make_gpu(name: str, capability: str) -> Gpu:
    """Return a GPU of this name, with the last driver branch of the capability's architecture."""
    architecture = facts.find_architecture(capability)
    return Gpu(name, capability, architecture["last_branch"] if architecture else "")


def find_by_name(typed: str) -> list[Gpu]:
    """Return one GPU for each capability that a name can mean. A capability, such as 8.6, works too."""
    typed = normalize_capability(typed)
    if re.fullmatch(_CAPABILITY, typed):
        return [make_gpu(f"a GPU of capability {typed}", typed)]
    rows = find_rows_by_name(typed)
    if not rows:
        raise make_unknown_gpu_error(typed)
    # The rows are reversed so that the first row of each capability is the one that is kept.
    gpus_by_capability = {row["compute_capability"]: make_gpu_from_row(row) for row in reversed(rows)}
    gpus = list(gpus_by_capability.values())
    if len(rows) > len(gpus):
        # The name means a family of cards, and describes them better than any one card's name does.
        return [Gpu(typed, gpu.compute_capability, gpu.last_branch) for gpu in gpus]
    return gpus


def find_rows_by_name(typed: str) -> list[Row]:
    """Return the rows of the GPUs whose name ends with this text, or else those whose name contains it.

    Only whole words match. A capability, such as 8.6, finds every GPU that has it.
    """
    if re.fullmatch(_CAPABILITY, typed):
        return [row for row in facts.read_rows("gpus") if row["compute_capability"] == typed]
    wanted = "".join(_split_name(typed))
    ending_rows = []
    containing_rows = []
    for row in facts.read_rows("gpus"):
        match_end = _find_match_end(_split_name(row["name"]), wanted)
        if match_end is None:
            continue
        containing_rows.append(row)
        # Words in brackets are not the end of a name: TITAN X (Pascal) is a TITAN X.
        name_without_brackets = row["name"].partition("(")[0]
        if match_end >= len(_split_name(name_without_brackets)):
            ending_rows.append(row)
    return ending_rows or containing_rows


def _find_match_end(words: list[str], wanted: str) -> int | None:
    """Return the index after the last run of words that spells `wanted` when joined, if there is one."""
    for end in range(len(words), 0, -1):
        for start in range(end):
            if "".join(words[start:end]) == wanted:
                return end
    return None


def _split_name(name: str) -> list[str]:
    """Return the lower-case words of a GPU's name, without the brand names."""
    # "GTX1080Ti" and "GTX 1080 Ti" give the same words; "A100" and "T4G" stay whole.
    spaced = re.sub(r"\b(geforce|rtx|gtx|gt)(?=[0-9])|(?<=[0-9])(?=ti\b|super\b)", r"\1 ", name.lower())
    return [word for word in re.findall("[a-z0-9]+", spaced) if word not in _IGNORED_WORDS]


def normalize_capability(typed: str) -> str:
    """Return 12.0 for sm_120, and 9.0 for compute_90a. Any other text is returned unchanged."""
    return re.sub(r"(?i)^(?:sm|compute)[_ ]?([0-9]{1,2})([0-9])[af]?$", r"\1.\2", typed)


def make_unknown_gpu_error(typed: str) -> RefusedError:
    full_names = {"".join(_split_name(row["name"])): row["name"] for row in facts.read_rows("gpus")}
    close_spellings = get_close_matches("".join(_split_name(typed)), full_names, cutoff=0.5)
    fix = "--gpu also takes a capability, such as 8.6."
    if close_spellings:
        nearest_names = ", ".join(full_names[spelling] for spelling in close_spellings)
        fix = f"The nearest names are: {nearest_names}. {fix}"
    return RefusedError(f"no GPU named {typed!r} is in the tables", fix)


def is_for_data_centres(gpu: Gpu) -> bool:
    """Return whether every card that this GPU's name can mean is a data-centre card."""
    rows = [row for row in find_rows_by_name(gpu.name) if row["compute_capability"] == gpu.compute_capability]
    return bool(rows) and all(row["data_centre"] for row in rows)


def is_dropped_by(gpu: Gpu, driver: str) -> bool:
    """Return whether a driver is newer than the last branch that supports a GPU."""
    if not gpu.last_branch or not driver:
        return False
    return to_numbers(driver)[0] >= int(gpu.last_branch) + facts.BRANCH_WIDTH


def required_flavour(gpus: Iterable[Gpu]) -> str:
    """Return the flavour of kernel modules, open or proprietary, that these GPUs require.

    The first GPU that has a requirement decides. The result is empty if all work with both flavours.
    """
    for gpu in gpus:
        if flavour := facts.find_required_flavour(gpu.name, gpu.compute_capability):
            return flavour
    return ""


def select_gpus_for_one_driver(gpus: Iterable[Gpu]) -> tuple[Gpu, ...]:
    """Return the newest GPU and the others that can use the same driver, since a machine runs only one."""
    newest_first = sorted(gpus, key=lambda gpu: to_numbers(gpu.compute_capability), reverse=True)
    if not newest_first:
        return ()
    branch = facts.find_first_branch(newest_first[0].compute_capability)
    flavour = required_flavour(newest_first)
    return tuple(
        gpu
        for gpu in newest_first
        if not is_dropped_by(gpu, branch) and required_flavour([gpu]) in ("", flavour)
    )
