"""Members, as a table and one by one."""

from __future__ import annotations

from collections.abc import Iterable

from fleet_api.models.members import Member
from fleet_api.models.placements import Binding
from fleet_api.reasons import Reason
from hub.cli import wording
from hub.cli.placement_view import binding_table
from hub.cli.terminal import Line, Styled, fields, paragraphs, table


def member_table(members: Iterable[Member]) -> list[Line]:
    rows = (
        (
            member.name,
            _state(member),
            member.kubernetes_version or "-",
            str(member.placement_count),
            _last_seen(member),
            ",".join(map(str, member.taints)),
            wording.labels(member.labels),
            member.message if member.api_server_down else "",
        )
        for member in members
    )
    return table(("NAME", "STATE", "KUBERNETES", "PLACEMENTS", "SEEN", "TAINTS", "LABELS", "MESSAGE"), rows)


def details(member: Member, bindings: Iterable[Binding]) -> list[Line]:
    facts = [
        ("Labels", wording.labels(member.labels)),
        ("Taints", ", ".join(map(str, member.taints))),
        ("Kubernetes", member.kubernetes_version),
        ("Agent", member.agent_version),
        ("Cluster UID", member.cluster_uid),
        ("Last seen", _last_seen(member)),
        ("Added", wording.moment(member.created_at)),
    ]
    return paragraphs(
        [(Styled(member.name, "strong"), "  ", _state(member)), *filter(None, [member.message])],
        fields(facts),
        table(("PROPERTY", "VALUE"), sorted(member.properties.items())),
        binding_table(bindings, by_placement=True),
        _next_step(member),
    )


def _state(member: Member) -> Styled:
    marks = (("Removing", member.removing), ("Draining", member.draining), ("Cordoned", member.cordoned))
    mark = next((word for word, holds in marks if holds), None)
    state = wording.state("Unknown" if member.api_server_down else member.state)
    return Styled(f"{state},{mark}", "busy" if state.tone == "good" else state.tone) if mark else state


def _last_seen(member: Member) -> str:
    return f"{wording.age(member.last_seen_at)} ago" if member.last_seen_at else "never"


def _next_step(member: Member) -> list[Line]:
    if member.api_server_down:
        return [f"Its workloads are left as they are. {Reason.MEMBER_API_UNAVAILABLE.remedy}"]
    if member.state == "NotJoined":
        return [("To install its agent: ", wording.command(f"member token {member.name} --manifest"))]
    if member.state == "Held":
        return [("To see what resuming would change: ", wording.command("delivery status"))]
    if member.state == "Silent":
        return ["Its workloads are left as they are. Check that its agent runs and can reach the hub."]
    return []
