"""`fleethub explain` and `fleethub render`: which members a placement goes to, and what each one gets."""

from __future__ import annotations

from typing import Annotated

import typer

from hub.cli.options import Output, PlacementName, ShowSecrets, connect, member_names
from hub.cli.terminal import Styled, paragraphs, print_json, print_yaml, say, table


def explain(name: PlacementName, output: Output = "table") -> None:
    """Say, for every member, why the placement chose it or passed it over.

    Example: fleethub explain shop
    """
    with connect() as client:
        explanation = client.explain(name)
    if output == "json":
        print_json(explanation)
        return
    rows = (
        (
            each.cluster_name,
            Styled("yes", "good") if each.selected else "no",
            each.reason,
            *("" if score is None else str(score) for score in (each.affinity_score, each.topology_spread_score)),
            each.message,
        )
        for each in explanation.members
    )
    verdict = Styled("Fulfilled", "good") if explanation.fulfilled else Styled("Not fulfilled", "bad")
    headline = (Styled(name, "strong"), "  ", verdict, f"  {explanation.message}")
    say(*paragraphs([headline], table(("MEMBER", "CHOSEN", "REASON", "AFFINITY", "SPREAD", "MESSAGE"), rows)))


def render(
    name: PlacementName,
    member: Annotated[
        str, typer.Option("--member", metavar="MEMBER", autocompletion=member_names, help="The member to render for.")
    ],
    show_secrets: ShowSecrets = False,
    output: Output = "table",
) -> None:
    """Print as YAML the manifests that a member gets, after overrides and the split of replicas.

    Example: fleethub render shop --member eu-1
    """
    with connect() as client:
        result = client.render(name, member, show_secrets=show_secrets)
    if output == "json":
        print_json(result)
    else:
        print_yaml(result.manifests)
