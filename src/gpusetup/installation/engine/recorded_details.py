"""Write a resolved package as a receipt writes the same files, so that the two compare equal."""

from msgspec.structs import replace

from gpusetup.model.package import Package, redacted_origin


def keep_recorded_details(package: Package, installed: Package, *, is_install: bool) -> Package:
    """Return a package with the details that the receipt has of the same files.

    A lock file or the catalog may lack a file's size, and that must not make the install look changed.
    """
    recorded = {(artifact.sha256, artifact.origin): artifact for artifact in installed.artifacts}
    recorded_sizes = {artifact.sha256: artifact.size for artifact in installed.artifacts}
    artifacts = []
    for artifact in package.artifacts:
        size = artifact.size or recorded_sizes.get(artifact.sha256)
        is_exact = artifact.is_exact
        if is_install:
            is_exact = recorded.get((artifact.sha256, artifact.origin), artifact).is_exact
        artifacts.append(replace(artifact, size=size, is_exact=is_exact))
    return replace(package, artifacts=tuple(artifacts))


def redact_like(package: Package, installed: Package) -> Package:
    """Return a package whose files are written as another user's redacted receipt writes the same files."""
    recorded = {(artifact.sha256, artifact.origin): artifact for artifact in installed.artifacts}
    artifacts = []
    for artifact in package.artifacts:
        artifacts.append(recorded.get((artifact.sha256, redacted_origin(artifact.origin)), artifact))
    return replace(package, artifacts=tuple(artifacts))
