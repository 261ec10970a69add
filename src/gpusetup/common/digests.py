"""Compute SHA-256 digests. hashlib loads OpenSSL, so it is imported only once there is something to hash."""

import os
from collections.abc import Iterable


def hash_chunks(chunks: Iterable[bytes]) -> str:
    """Return the digest of some bytes, in hexadecimal."""
    from hashlib import sha256  # noqa: PLC0415

    digest = sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def hash_text(text: str) -> str:
    """Return the digest of a text, which may hold a path that is not UTF-8."""
    return hash_chunks([os.fsencode(text)])
