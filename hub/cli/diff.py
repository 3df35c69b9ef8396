"""`fleethub diff`."""

from __future__ import annotations

from typing import Annotated

import typer

from fleet_api.errors import FleethubError
from fleet_api.models.operations import Diff
from fleet_api.wording import some
from hub.cli import diff_view
from hub.cli.inputs import Inputs, report_left_out, takes_inputs, with_own_findings
from hub.cli.options import Output, connect, duration_option
from hub.cli.terminal import note, print_json, say


@takes_inputs
def diff(
    inputs: Inputs,
    server: Annotated[
        bool, typer.Option("--server", help="Also have each member dry-run the change on its API server.")
    ] = False,
    timeout: Annotated[float, duration_option("--timeout", help="How long --server waits for the members.")] = 30,
    output: Output = "table",
) -> None:
    """Preview what apply would change, member by member and after overrides. Nothing is written.

    The exit status is 0 for no differences, 1 for differences, and 2 for an error, which includes a change that a
    member would refuse.

    Example: fleethub diff shop -f shop.yaml
    Example: fleethub diff shop -f shop.yaml --server
    """
    submission = inputs.read()
    with connect() as client:
        result = client.diff(
            submission.name,
            submission.manifests,
            submission.spec,
            include_generated=inputs.include_generated,
            server=server,
            timeout_seconds=timeout,
        )
    result = result.model_copy(update=with_own_findings(submission, result.skipped, result.notes))
    report_left_out(result.skipped, result.notes)
    if output == "json":
        print_json(result)
    else:
        say(*diff_view.changes(result))
        if result.removal:
            held = " That would wait for fleethub confirm." if result.removal.needs_confirmation else ""
            note(f"{submission.name} would lose {result.removal.message}.{held}")
        if not result.changed:
            pending = " What is shown has been submitted, and is still rolling out." if result.groups else ""
            note(f"{submission.name} would not change.{pending}")
    if problems := _problems(result):
        raise FleethubError("\n".join(problems))
    raise typer.Exit(1 if result.changed else 0)


def _problems(result: Diff) -> list[str]:
    runs = result.dry_runs or []
    findings = {
        "An override fails for": [member for group in result.groups if group.error for member in group.members],
        "The change would be refused on": [run.cluster_name for run in runs if run.failures],
        "The dry run got no answer in time from": [run.cluster_name for run in runs if not run.answered],
    }
    return [f"{finding} {some(members)}." for finding, members in findings.items() if members]
