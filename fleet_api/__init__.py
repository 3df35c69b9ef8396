"""fleethub's Python API. What `__all__` lists is public; the modules under this package are not.

import fleet_api

bundle = fleet_api.read_bundle("shop/", recursive=True)
with fleet_api.Client.from_context() as hub:
    hub.apply("shop", bundle.manifests, bundle.spec)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from fleet_api.errors import ApiError, FleethubError, HubUnreachableError, InputError, LimitError

__all__ = [
    "ApiError",
    "Bundle",
    "Client",
    "FleethubError",
    "HubUnreachableError",
    "InputError",
    "LimitError",
    "MemberPatch",
    "MemberRequest",
    "PlacementSpec",
    "TokenRequest",
    "read_bundle",
]

# Every process imports this package, and most need only a part of it.
_MODULES = {
    "Bundle": "manifests.bundle",
    "Client": "client",
    "MemberPatch": "models.members",
    "MemberRequest": "models.members",
    "PlacementSpec": "spec.placement",
    "TokenRequest": "models.members",
    "read_bundle": "manifests.bundle",
}

if TYPE_CHECKING:
    from fleet_api.client import Client
    from fleet_api.manifests.bundle import Bundle, read_bundle
    from fleet_api.models.members import MemberPatch, MemberRequest, TokenRequest
    from fleet_api.spec.placement import PlacementSpec
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
