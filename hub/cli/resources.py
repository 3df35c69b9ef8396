"""`fleethub resources` and `fleethub resource`: objects as they stand on each member."""

from __future__ import annotations

from typing import Annotated, Literal

import typer

from fleet_api.client import Client
from fleet_api.errors import FleethubError
from fleet_api.identity import Identity
from fleet_api.models.resources import PlacedResource
from fleet_api.wording import some
from hub.cli import resource_view
from hub.cli.options import KindFilter, MemberFilter, Output, PlacementName, ShowSecrets, connect
from hub.cli.terminal import note, print_json, print_yaml, say

_Namespace = Annotated[str | None, typer.Option("--namespace", "-n", metavar="NAMESPACE", help="Only in this one.")]


def resources(
    name: PlacementName,
    member: MemberFilter = None,
    kind: KindFilter = None,
    namespace: _Namespace = None,
    failed: Annotated[bool, typer.Option("--failed", help="Only those that have failed.")] = False,
    output: Output = "table",
) -> None:
    """List a placement's objects on each member, with their state.

    Example: fleethub resources shop --member eu-1
    Example: fleethub resources shop --failed
    """
    with connect() as client:
        found = list(client.resources(name, member=member, kind=kind, namespace=namespace, failed=failed or None))
    if output == "json":
        print_json(found)
    elif found:
        say(*resource_view.resource_table(found))
    else:
        note(f"{name} has no such resource on any member.")


def resource(
    name: PlacementName,
    target: Annotated[str, typer.Argument(metavar="KIND/NAME", help="The object, such as Deployment/web.")],
    member: MemberFilter = None,
    namespace: _Namespace = None,
    show: Annotated[
        Literal["desired", "last-applied"] | None, typer.Option(help="Print only that manifest, as YAML.")
    ] = None,
    show_secrets: ShowSecrets = False,
    output: Output = "table",
) -> None:
    """Show one object on one member: its conditions and their history, its sizes, its drift, and what is yet to apply.

    Without --member, it is shown on a member where it has failed, if there is one.

    Example: fleethub resource shop Deployment/web --member eu-1
    Example: fleethub resource shop configmap/settings --show last-applied
    """
    with connect() as client:
        chosen, *others = _find(client, name, target, member, namespace)
        detail = client.resource(name, chosen.id, show_secrets=show_secrets)
    if others:
        elsewhere = some([each.cluster_name for each in others])
        note(f"This is on {chosen.cluster_name}. Use --member to see it on {elsewhere}.")
    if output == "json":
        print_json(detail)
    elif show is None:
        say(*resource_view.details(detail))
    elif manifest := detail.desired if show == "desired" else detail.last_applied:
        print_yaml([manifest])
    else:
        raise FleethubError(f"{detail.identity} has no {show} manifest on {detail.cluster_name}.")


def _find(
    client: Client, placement: str, target: str, member: str | None, namespace: str | None
) -> list[PlacedResource]:
    """The one object that the words name, on each member that has it, failures first."""
    kind, _, name = target.partition("/")
    if not (kind and name):
        raise typer.BadParameter(f"{target[:100]!r} is not an object such as Deployment/web", param_hint="KIND/NAME")
    found = [
        each
        for each in client.resources(placement, member=member, namespace=namespace, name=name)
        if kind.lower() in (each.kind.lower(), f"{each.kind}.{each.group}".lower())
    ]
    if not found:
        where = f" on {member}" if member else ""
        raise FleethubError(f"{placement} has no {target}{where}. To list what it has: fleethub resources {placement}")
    if len(identities := sorted({each.identity for each in found})) > 1:
        raise FleethubError("\n".join([f"{placement} has several such objects. Name one:", *map(_words, identities)]))
    return sorted(found, key=lambda each: (each.remedy is None, each.cluster_name))


def _words(identity: Identity) -> str:
    kind = f"{identity.kind}.{identity.group}" if identity.group else identity.kind
    return f"{kind}/{identity.name}" + (f" -n {identity.namespace}" if identity.namespace else "")
