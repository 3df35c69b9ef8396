"""Manifests that are valid, but that the server-side apply of an old API server refuses as they are written."""

from __future__ import annotations

import re
from typing import Any

from fleet_api.base import Manifest

REFUSAL = re.compile(r'omits key field "protocol"|\.(?:requests|limits|hard|capacity)\.\S+: expected string')
CREATE_REFUSAL = "resourceVersion should not be set on objects to be created"
"""An old server's answer to an apply that would create a Service only if it is absent."""
_QUANTITY_MAPS = ("requests", "limits", "hard", "capacity")


def spelled_out(body: Manifest) -> Manifest:
    """Returns the body with each port's default protocol, and quantities as text. The server stores the same."""

    def rewritten(value: Any, key: str) -> Any:
        if isinstance(value, list):
            return [rewritten(item, key) for item in value]
        if not isinstance(value, dict):
            return value
        if key in _QUANTITY_MAPS:
            return {name: str(item) if type(item) in (int, float) else item for name, item in value.items()}
        is_port = key == "ports" and ("containerPort" in value or body["kind"] == "Service")
        return ({"protocol": "TCP"} if is_port else {}) | {name: rewritten(item, name) for name, item in value.items()}

    return {**body, "spec": rewritten(body["spec"], "spec")} if "spec" in body else body
