"""What a member showed of an object: what it owns, their events, and their logs."""

from collections.abc import Iterable

from fleet_api.models.troubleshooting import Container, ContainerLog, Findings
from fleet_cli.terminal import Line, Styled, paragraphs, table
from fleet_cli.views import wording
from fleet_sources.manifests.yaml_format import dump_yaml


def findings_lines(found: Findings) -> list[Line]:
    status = dump_yaml([found.status]).removesuffix("\n").split("\n") if found.status else []
    objects = ((f"{each.kind}/{each.name}", each.state, each.owner or "") for each in found.objects)
    containers = (_container(pod.name, each) for pod in found.objects for each in pod.containers)
    events = (
        (
            wording.age(each.time) if each.time else "",
            Styled(each.type, "bad") if each.type == "Warning" else each.type,
            each.reason,
            each.object,
            each.message + (f" ({each.count} times)" if each.count > 1 else ""),
        )
        for each in found.events
    )
    return paragraphs(
        [Styled("STATUS", "faint"), *(f"  {line}" for line in status)] if status else [],
        table(("OBJECT", "STATE", "OWNER"), objects),
        table(("POD", "CONTAINER", "STATE", "RESTARTS", "LAST EXIT", "IMAGE"), containers),
        table(("AGE", "TYPE", "REASON", "OBJECT", "MESSAGE"), events),
        *([Styled(f"LOG of {each.source}", "faint"), *each.lines, *log_notes([each])] for each in found.logs),
        found.notes,
    )


def _container(pod: str, each: Container) -> tuple[str, ...]:
    state = "Running, not ready" if each.state == "Running" and not each.ready else each.state
    ended = "" if each.exit_code is None else f"{each.exit_code} ({each.exit_reason})"
    return pod, each.name, state, str(each.restart_count), ended, each.image


def log_notes(logs: Iterable[ContainerLog]) -> list[str]:
    cut = "earlier lines are left out, to stay within the limit on size."
    return [f"{each.source}: {text}" for each in logs for text in (each.error, each.truncated and cut) if text]
