"""`fleethub apply`."""

from __future__ import annotations

from typing import Annotated

import typer

from fleet_api.wording import count
from hub.cli import wording
from hub.cli.inputs import Inputs, report_left_out, takes_inputs, with_own_findings
from hub.cli.options import DEFAULT_TIMEOUT, Output, Timeout, WaitFor, connect
from hub.cli.removals import Yes, ask_if_large, impact_lines, may_ask
from hub.cli.terminal import note, print_json, say
from hub.cli.waiting import follow


@takes_inputs
def apply(
    inputs: Inputs,
    allow_rolled_back: Annotated[
        bool, typer.Option("--allow-rolled-back", help="Submit content again that was rolled back automatically.")
    ] = False,
    yes: Yes = False,
    wait: WaitFor = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    output: Output = "table",
) -> None:
    """Create or replace a placement.

    The input is the whole placement: objects that it no longer holds are pruned. One document may be a Placement,
    which says where the objects go and how they roll out. With no Placement and no flag, they go to every member.

    Example: fleethub apply shop -f shop.yaml --wait available
    Example: fleethub apply monitoring -R -f manifests/ -l env=prod --pick 3
    Example: fleethub apply ingress --helm ./chart --values prod.yaml -n ingress
    """
    submission = inputs.read()
    with connect() as client:
        generation = None
        if may_ask(yes, reads_stdin="-" in (inputs.files or ())):
            preview = client.diff(
                submission.name, submission.manifests, submission.spec, include_generated=inputs.include_generated
            )
            ask_if_large([preview.removal])
            generation = preview.generation
        result = client.apply(
            submission.name,
            submission.manifests,
            submission.spec,
            include_generated=inputs.include_generated,
            allow_rolled_back=allow_rolled_back,
            if_generation=generation,
        )
        result = result.model_copy(update=with_own_findings(submission, result.skipped, result.notes))
        report_left_out(result.skipped, result.notes)
        if output == "table":
            objects = count(len(submission.manifests), "object")
            say(f"{submission.name} {result.result.lower()}: revision {result.status.revision}, {objects}.")
        (say if output == "table" else note)(*impact_lines(submission.name, result))
        if wait:
            follow(client, result, wait, timeout, as_json=output == "json")
        elif output == "json":
            print_json(result)
        elif result.result != "Unchanged":
            note(("Follow it: ", wording.command(f"status {submission.name} --watch")))
