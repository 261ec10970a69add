"""Find which install a link belongs to, of those that claim it.

`links.py` explains the ranks of claims, and `shims.py` the two forms of a link on Windows.
"""

from collections.abc import Iterable

from gpusetup.common.paths import join_path, key_of_path
from gpusetup.installation.reconcile.link_substitutes import find_link_substitute
from gpusetup.model.receipt import LinkClaim, Receipt
from gpusetup.products.kinds import kind_of
from gpusetup.system.path_rules import to_launcher_path, to_shim_path


def find_top_claimant(path: str, receipts: Iterable[Receipt]) -> Receipt | None:
    """Return the install that a link should point into, of those that claim it."""
    receipt, _ = find_top_claim(path, receipts)
    return receipt


def find_top_claim(path: str, receipts: Iterable[Receipt]) -> tuple[Receipt, LinkClaim] | tuple[None, None]:
    """Return the claim on a link that has the highest rank, with its install."""
    claims = {}
    for receipt in receipts:
        if claim := find_claim(path, receipt):
            claims[claim.rank, receipt.id] = receipt, claim
    return claims[max(claims)] if claims else (None, None)


def find_claim(path: str, receipt: Receipt) -> LinkClaim | None:
    """Return a receipt's claim on a link, whether it names the launcher or the shim."""
    if path in receipt.links:
        return receipt.links[path]
    for recorded_path, claim in receipt.links.items():
        if to_launcher_path(recorded_path, claim.to) == path:
            _, launcher_claim = as_launcher(recorded_path, receipt)
            return launcher_claim
        if to_shim_path(recorded_path, claim.to) == path:
            return claim
    return None


def as_launcher(path: str, receipt: Receipt) -> tuple[str, LinkClaim]:
    """Return one of a receipt's links, with its claim, as it would be recorded today."""
    claim = receipt.links[path]
    launcher = to_launcher_path(path, claim.to)
    if launcher == path:
        return path, claim
    program = find_link_substitute(kind_of(receipt), key_of_path(receipt.target, claim.to), receipt.files)
    return launcher, LinkClaim(join_path(receipt.target, program) if program else claim.to, claim.rank)
