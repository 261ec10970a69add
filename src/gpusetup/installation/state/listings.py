"""Store the listing of each installed archive, so that its files can be reused without the archive.

Listings are kept in the state directory, since a cache may be emptied, or shared with untrusted users.
If a listing is lost or damaged, its archive only has to be read again.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gpusetup.common.digests import hash_text
from gpusetup.common.errors import StateError
from gpusetup.installation.state.format.listings import decode_listing, encode_listing
from gpusetup.model.package import Artifact
from gpusetup.model.receipt import Receipt
from gpusetup.model.tree import ArchiveListing
from gpusetup.system import disk, workfiles
from gpusetup.system.files import choose_private_mode
from gpusetup.system.owners import find_untrusted_owner, is_safe_regular_file


def read_listing(state_dir: str, kind: str, artifact: Artifact) -> ArchiveListing | None:
    """Return an archive's stored listing, or None if it is missing, damaged or not trusted."""
    path = f"{state_dir}/listings/{_file_name(kind, artifact)}"
    with suppress(OSError, ValueError, StateError):
        if is_safe_regular_file(path) and find_untrusted_owner(path) is None:
            return decode_listing(Path(path).read_bytes(), path)
    return None


def write_listing(state_dir: str, kind: str, artifact: Artifact, listing: ArchiveListing) -> None:
    """Store a listing, merged with the stored one, since another install may have unpacked other files."""
    stored = read_listing(state_dir, kind, artifact)
    if stored:
        entries = {path: entry or stored.entries.get(path) for path, entry in listing.entries.items()}
        # Entries that are taken from a listing of 0.1.0 still do not tell which files are private.
        has_private_modes = stored.has_private_modes or entries == listing.entries
        listing = ArchiveListing(listing.size, entries, has_private_modes)
    path = f"{state_dir}/listings/{_file_name(kind, artifact)}"
    with suppress(OSError):
        disk.make_dirs(os.path.dirname(path))
        workfiles.remove(path)
        # A listing is private, since it has the checksums of private files.
        workfiles.write_file(path, [encode_listing(listing)], choose_private_mode(state_dir))


def delete_unused_listings(state_dir: str, receipts: Iterable[Receipt]) -> None:
    """Delete the listings of the archives that none of these installs came from."""
    directory = f"{state_dir}/listings"
    used_names = set()
    for receipt in receipts:
        for artifact in receipt.package.archives:
            used_names.add(_file_name(receipt.kind, artifact))
    with suppress(OSError):  # The next command tries again.
        for name in set(os.listdir(directory)) - used_names:
            if re.fullmatch(r"[0-9a-f]{32}\.json", name):
                disk.remove(f"{directory}/{name}")
        if not os.listdir(directory):
            disk.remove_if_empty(directory)


def _file_name(kind: str, artifact: Artifact) -> str:
    """Return the name of the file that holds an artifact's listing."""
    # The checksum is not enough: the kind decides which inner archives are unpacked, and a download that is
    # not an archive is listed under its own name.
    digest = hash_text(f"{kind}/{artifact.sha256}/{artifact.name}")
    return f"{digest[:32]}.json"
