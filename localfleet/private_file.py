"""Writes files that hold credentials or state."""

from pathlib import Path


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step, readable by its owner only."""
    draft = path.with_name(f".{path.name}.new")
    draft.touch(0o600)
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)
