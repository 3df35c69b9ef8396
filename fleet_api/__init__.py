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
    "Allowance",
    "ApiError",
    "ApplyResult",
    "Approval",
    "AuditEntry",
    "Binding",
    "Bundle",
    "ChangedPlacement",
    "Channel",
    "ChannelRequest",
    "Check",
    "Client",
    "Delivery",
    "Description",
    "Diff",
    "Endpoint",
    "EndpointRequest",
    "Event",
    "Evidence",
    "EvidenceSummary",
    "Explanation",
    "ExportedPlacement",
    "Failure",
    "FailureGroup",
    "FleethubError",
    "Found",
    "Freeze",
    "FreezeRequest",
    "Grant",
    "GrantRequest",
    "HubUnreachableError",
    "InputError",
    "IssuedToken",
    "LimitError",
    "Logs",
    "Member",
    "MemberPatch",
    "MemberPreview",
    "MemberPreviewRequest",
    "MemberRequest",
    "MemberWithToken",
    "PlacedResource",
    "Placement",
    "PlacementSpec",
    "PlacementSummary",
    "PolicyVersion",
    "Removal",
    "Rendered",
    "Repository",
    "RepositoryRequest",
    "RepositorySummary",
    "ResourceDetail",
    "RetryResult",
    "Revision",
    "RollbackPreview",
    "Session",
    "Token",
    "TokenRequest",
    "read_bundle",
]

# Every process imports this package, and most need only a part of it. A name is looked for in this order.
_MODULES = (
    *("spec.placement", "manifests.bundle", "client", "models.placements", "models.operations", "models.members"),
    *("models.resources", "models.removals", "models.gates", "models.repositories", "models.access"),
    *("models.troubleshooting", "models.notifications", "models.trees"),
)

if TYPE_CHECKING:
    # ruff: noqa: F403, F405
    from fleet_api.client import *
    from fleet_api.manifests.bundle import *
    from fleet_api.manifests.prepare import Bundle
    from fleet_api.models.access import *
    from fleet_api.models.gates import *
    from fleet_api.models.members import *
    from fleet_api.models.notifications import *
    from fleet_api.models.operations import *
    from fleet_api.models.placements import *
    from fleet_api.models.removals import *
    from fleet_api.models.repositories import *
    from fleet_api.models.resources import *
    from fleet_api.models.trees import *
    from fleet_api.models.troubleshooting import *
    from fleet_api.spec.placement import *
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        modules = (import_module(f"{__name__}.{each}") for each in _MODULES)
        return next(getattr(module, name) for module in modules if hasattr(module, name))
