"""Turn results into JSON, and print it. docs/reference/scripting.md documents the keys."""

from collections.abc import Sequence
from typing import Any

import msgspec

from gpusetup.cli.output.terminal import echo
from gpusetup.common.errors import Finding, errors_in
from gpusetup.model.change import Change
from gpusetup.model.operation import Operation, Outcome


def print_json(value: dict[str, Any]) -> None:
    import json  # noqa: PLC0415

    echo(json.dumps(value, indent=2, default=msgspec.structs.asdict))


def outcome_to_json(outcome: Outcome, verbose: bool = False) -> dict[str, Any]:
    changes = []
    for operation in outcome.operations:
        changes += [
            {"component": change.component, "action": change.action, "path": change.path, "note": change.note}
            for change in _select_json_changes(operation, verbose)
        ]
    return {
        "changed": outcome.changed,
        "dry_run": outcome.dry_run,
        "reboot_required": outcome.reboot_required,
        "reboot_reasons": outcome.reboot_reasons,
        "changes": changes,
        "backups": [{"path": path, "size": size} for path, size in outcome.backups.items()],
        "downloads": [
            {
                "name": artifact.name,
                "sha256": artifact.sha256 or None,
                "size": artifact.size,
                "origin": artifact.origin,
            }
            for artifact in outcome.downloads
        ],
    }


def _select_json_changes(operation: Operation, verbose: bool) -> list[Change]:
    """Return the changes to list. The files of a target that is created or removed whole need --verbose."""
    target = operation.receipt.target
    affects_whole_target = any(
        change.path == target and change.action in ("create", "remove") for change in operation.changes
    )
    if affects_whole_target and not verbose:
        # An implied change follows from another, as a file's removal follows from that of its directory.
        return [change for change in operation.visible_changes if not change.is_implied]
    return operation.visible_changes


def findings_to_json(findings: Sequence[Finding]) -> dict[str, Any]:
    """Return the key `findings`, and also the key `error` if any finding is an error."""
    result: dict[str, Any] = {"findings": findings}
    if errors := errors_in(findings):
        result["error"] = {"message": "\n".join(error.message for error in errors), "hint": errors[0].fix}
    return result
