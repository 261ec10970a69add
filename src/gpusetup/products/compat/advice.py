"""Check a whole stack, and search the catalog for a CUDA and cuDNN that work with the rest of it.

A stack is a set of versions and GPUs; see stack.py. The catalog is gpusetup's list of NVIDIA's downloads.
Each public function also takes a parsed `framework`, which is then used in place of the stack's own.
"""

from msgspec.structs import replace

from gpusetup.common import versions
from gpusetup.common.errors import Finding, errors_in
from gpusetup.products.compat import facts, frameworks, rules
from gpusetup.products.compat.frameworks import Framework
from gpusetup.products.compat.profilers import check_profilers
from gpusetup.products.compat.stack import Stack
from gpusetup.products.kinds.cuda_versions import is_cuda_compatible
from gpusetup.products.sources.nvidia import catalog
from gpusetup.products.tables import Row


def check_stack(stack: Stack, framework: Framework | None = None) -> list[Finding]:
    """Check the driver, CUDA, cuDNN, profilers and framework of a stack."""
    framework = framework or frameworks.parse_from_stack(stack)
    findings = [
        *rules.check_driver(stack),
        *rules.check_cuda(stack),
        *rules.check_cudnn(stack),
        *check_profilers(stack),
    ]
    if framework:
        findings += frameworks.check_requirements(framework, stack)
    return findings


def find_working_stack(stack: Stack, framework: Framework | None = None) -> Stack | None:
    """Return the stack with the catalog's best CUDA and cuDNN for its framework, driver and GPUs.

    The best has no errors and the fewest warnings. Among equals it is a preferred version, and then the
    newest. The result is None if every combination has errors.
    """
    framework = framework or frameworks.parse_from_stack(stack)
    builds = framework.list_builds() if framework else []
    needs_cudnn = bool(stack.cudnn or builds)

    def rank(candidate: Stack, kind: str) -> tuple[int, int, bool]:
        """Return a sort key by which the candidate with the best version of `kind` comes first."""
        findings = check_stack(candidate, framework)
        warning_count = sum(finding.level == "warning" for finding in findings)
        is_preferred = _is_preferred(kind, getattr(candidate, kind), getattr(stack, kind), builds)
        return len(errors_in(findings)), warning_count, not is_preferred

    base = replace(stack, cuda="", cudnn="", nsight_compute="", nsight_systems="", gcc="", python="")
    cuda_releases = versions.sort(file.release for file in catalog.list_files("cuda", [stack.platform]))
    cudnn_files = catalog.list_files("cudnn", [stack.platform])
    # The newest comes first, and the stable sort keeps it first among equals.
    candidates = [replace(base, cuda=cuda) for cuda in reversed(cuda_releases)]
    candidates.sort(key=lambda candidate: rank(candidate, "cuda"))
    for candidate in candidates:
        if errors_in(check_stack(candidate, framework)):
            return None  # The candidates are sorted by their errors, so all the rest have errors too.
        if not needs_cudnn:
            return candidate
        cudnn_versions = _list_cudnn_versions(cudnn_files, candidate.cuda)
        with_cudnn = [replace(candidate, cudnn=cudnn) for cudnn in cudnn_versions]
        best = min(with_cudnn, key=lambda candidate: rank(candidate, "cudnn"), default=None)
        if best and not errors_in(check_stack(best, framework)):
            return best
    return None


def _is_preferred(kind: str, version: str, requested: str, builds: list[Row]) -> bool:
    """Return whether a default build of the framework was made with this version of CUDA or cuDNN.

    `kind` is "cuda" or "cudnn". Where there are no builds to go by, the requested minor version is preferred.
    """
    if builds:
        return any(row.get("default") != "no" and versions.can_be_same(row[kind], version) for row in builds)
    return bool(requested) and versions.can_be_same(versions.truncate(2, requested), version)


def _list_cudnn_versions(files: list[catalog.CatalogFile], cuda: str) -> list[str]:
    """Return the versions of cuDNN that the catalog has for this CUDA, the newest first."""
    releases = versions.sort(file.release for file in files if is_cuda_compatible(file.cuda, cuda))
    newest_first = [versions.truncate(3, release) for release in reversed(releases)]
    # A version that is not in the compatibility tables cannot be checked, so it is never suggested.
    return [cudnn for cudnn in newest_first if facts.find_rows("cudnn-cuda", "cudnn", cudnn)]


def suggest_combination(stack: Stack, framework: Framework | None = None) -> str:
    """Return a sentence that names a working combination, with the same driver if possible, or empty."""
    framework = framework or frameworks.parse_from_stack(stack)
    combination = find_working_stack(stack, framework) or find_working_stack(
        replace(stack, driver=""), framework
    )
    if not combination:
        return ""
    parts = [f"CUDA {combination.cuda}"]
    if combination.cudnn:
        parts.append(f"cuDNN {combination.cudnn}")
    if not combination.driver:
        last_branches = [gpu.last_branch for gpu in stack.gpus if gpu.last_branch]
        if last_branches:
            parts.append(f"a driver of branch {min(last_branches)}")
        else:
            bounds = facts.driver_bounds(facts.find_driver_rows(combination.cuda)[-1], stack.windows_driver)
            parts.append(f"driver {bounds.full} or newer")
    purpose = f" for {framework}" if framework else ""
    return f"A combination that works{purpose}: {', '.join(parts)}."
