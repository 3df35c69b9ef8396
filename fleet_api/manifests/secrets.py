"""Checks on a Secret that is submitted. Stored revisions are not held to them, so they still render and roll back."""

from __future__ import annotations

import base64

from fleet_api.manifests.documents import Document
from fleet_api.masking import MASK

_MASKS = (MASK, base64.b64encode(MASK.encode()).decode())


def check_secret(document: Document) -> None:
    match document.content:
        case {"apiVersion": str(version), "kind": "Secret" | "Secrets" as kind, "metadata": dict(metadata)}:
            group = version.rpartition("/")[0]
        case _:
            return
    if "." in group:
        return
    # Under another type it would not be known for a Secret, and its values would be shown.
    if group or kind != "Secret":
        raise document.refusal("a Secret has apiVersion v1 and kind Secret.")
    fields = {field: document.content.get(field) for field in ("data", "stringData")}
    for field, values in (fields | {"metadata.annotations": metadata.get("annotations")}).items():
        for key, value in values.items() if isinstance(values, dict) else ():
            if value in _MASKS:
                raise document.refusal(
                    f"this Secret's {field}[{key[:253]!r}] is {MASK}, which fleethub shows in place of a value. "
                    "Give the real one, or read the Secret again with --show-secrets (showSecrets=true)."
                )
