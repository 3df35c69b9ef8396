"""Labels and taints, written as kubectl takes them."""

from __future__ import annotations

import typer


def parse_label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise typer.BadParameter(f"{text[:100]!r} is not a label such as env=prod")
    if "," in value and "=" in value:
        raise typer.BadParameter(f"{text[:100]!r} looks like several labels; give each on its own")
    return key.strip(), value.strip()


def parse_taint(text: str) -> dict[str, str]:
    pair, _, effect = text.partition(":")
    key, _, value = pair.partition("=")
    return {"key": key, "value": value, "effect": effect or "NoSchedule"}
