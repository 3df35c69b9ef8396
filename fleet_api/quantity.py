"""Kubernetes quantities such as `500m` and `2Gi`.

The kubernetes package has a parser too, but importing it costs the command line and the scheduler a second.
"""

import re
from decimal import Decimal
from functools import lru_cache

_SCALES = {
    **{suffix: Decimal(1024) ** power for power, suffix in enumerate(("Ki", "Mi", "Gi", "Ti", "Pi", "Ei"), 1)},
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
}
_QUANTITY = re.compile(r"([+-]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][+-]?\d{1,2}$)?)([KMGTPE]i|[numkMGTPE]?)", re.A)


@lru_cache(maxsize=65536)
def parse_quantity(text: str) -> Decimal:
    """Raises ValueError unless `text` is a quantity."""
    match = _QUANTITY.fullmatch(text)
    if not match:
        raise ValueError(f"{text[:40]!r} is not a quantity such as 4, 500m or 2Gi")
    return Decimal(match[1]) * _SCALES[match[2]]


def pod_request(spec: object, resource: str) -> Decimal:
    """What the scheduler reserves for a pod. What is malformed counts as nothing: refusing it is the member's job.

    Init containers run one at a time before the others, except for sidecars, which keep running. A request on the pod
    itself replaces those of its containers, and its RuntimeClass's overhead comes on top.
    """
    sidecars = peak = Decimal(0)
    for container in _containers(spec, "initContainers"):
        request = _container_request(container, resource)
        peak = max(peak, sidecars + request)
        if field_at(container, "restartPolicy") == "Always":
            sidecars += request
    containers = max(peak, sidecars + sum(_container_request(c, resource) for c in _containers(spec, "containers")))
    own = field_at(spec, "resources", "requests", resource)
    # Kubernetes defaults the pod's request to its containers', or else to the pod's limit.
    total = (containers or _amount(field_at(spec, "resources", "limits", resource))) if own is None else _amount(own)
    return total + _amount(field_at(spec, "overhead", resource))


def field_at(value: object, *path: str) -> object:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _container_request(container: object, resource: str) -> Decimal:
    request = field_at(container, "resources", "requests", resource)
    # Kubernetes defaults a request to the limit.
    return _amount(field_at(container, "resources", "limits", resource) if request is None else request)


def _containers(spec: object, field: str) -> list[object]:
    containers = field_at(spec, field)
    return containers if isinstance(containers, list) else []


def _amount(quantity: object) -> Decimal:
    try:
        return max(Decimal(0), parse_quantity(str(quantity)))
    except ValueError:
        return Decimal(0)
