"""Arguments and options that several commands take, with their completion and their checks."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, TypeVar

import typer
from pydantic import ValidationError

from fleet_api.base import Model, describe_invalid
from fleet_api.client import Client
from fleet_api.context import load_context
from fleet_api.errors import FleethubError, InputError
from fleet_api.spec.selectors import LabelSelector
from fleet_api.spec.strategy import duration_seconds
from hub.cli.terminal import printable

_Request = TypeVar("_Request", bound=Model)


def connect(timeout: float = 120) -> Client:
    context = load_context()
    return Client(context.url, context.token, ca_file=context.ca_file, timeout=timeout)


def _completer(names: Callable[[Client], Iterable[str]]) -> Callable[[str], list[str]]:
    def complete(incomplete: str) -> list[str]:
        # A hub that is away must neither hang the prompt nor write over it.
        try:
            with connect(timeout=2) as client:
                return [printable(name) for name in names(client) if name.startswith(incomplete)]
        except FleethubError:
            return []

    return complete


placement_names = _completer(lambda client: (each.metadata.name for each in client.placements()))
member_names = _completer(lambda client: (each.name for each in client.members()))
token_names = _completer(lambda client: (each.name for each in client.tokens()))


def _seconds(text: str | float) -> float:
    text = str(text).strip()
    try:
        return duration_seconds(f"{text}s" if re.fullmatch(r"[\d.]+", text) else text)
    except ValueError:
        raise typer.BadParameter(f"{text[:40]!r} is not a number of seconds or a duration such as 10m or 30d") from None


def duration_option(*names: str, help: str) -> Any:
    """An option that takes seconds, or a duration such as `90s`, `1h30m` or `30d`."""
    return typer.Option(*names, parser=_seconds, metavar="DURATION", help=help)


def label_selector(texts: Iterable[str]) -> LabelSelector:
    """All of several `-l` options. An empty one is refused: it is usually an unset shell variable."""
    texts = list(texts)
    try:
        if not all(text.strip() for text in texts):
            raise InputError("the selector is empty; leave the option out to select every member")
        return LabelSelector.parse(",".join(texts))
    except InputError as error:
        raise typer.BadParameter(str(error), param_hint="--selector") from None


def comma_separated(texts: Iterable[str] | None) -> list[str]:
    """`--member a --member b` and `--member a,b` mean the same."""
    return list(dict.fromkeys(part.strip() for text in texts or () for part in text.split(",")))


def checked(request: type[_Request], values: Mapping[str, Any]) -> _Request:
    """Build a request from what was typed. What it refuses is wrong usage."""
    try:
        return request.model_validate(values)
    except ValidationError as error:
        raise typer.BadParameter(printable(describe_invalid(error.errors()))) from None


Output = Annotated[
    Literal["table", "json"], typer.Option("--output", "-o", help="Print for people, or the API's JSON.")
]
PlacementName = Annotated[str, typer.Argument(metavar="NAME", autocompletion=placement_names, help="The placement.")]
PlacementFilter = Annotated[
    str | None, typer.Argument(metavar="NAME", autocompletion=placement_names, help="Only this placement.")
]
MemberName = Annotated[str, typer.Argument(metavar="NAME", autocompletion=member_names, help="The member.")]
MemberFilter = Annotated[
    str | None, typer.Option("--member", metavar="MEMBER", autocompletion=member_names, help="Only on this member.")
]
KindFilter = Annotated[str | None, typer.Option("--kind", metavar="KIND", help="Only this kind, such as Deployment.")]
ShowSecrets = Annotated[bool, typer.Option("--show-secrets", help="Show Secrets' values, if your token may see them.")]
Recursive = Annotated[bool, typer.Option("--recursive", "-R", help="Read the folders within folders too.")]
Goal = Literal["applied", "available"]
WaitFor = Annotated[
    Goal | None, typer.Option("--wait", help="Follow the revision until it is so on every selected member.")
]
Timeout = Annotated[
    float, duration_option("--timeout", help="How long to wait: seconds, or such as 10m. 0 is no limit.")
]
DEFAULT_TIMEOUT = 300
