"""Finding the route to a wanted object, or why there is none."""

from __future__ import annotations

from fleet_api.identity import Identity
from fleet_api.reasons import Reason
from member_agent.apply import failures
from member_agent.apply.draft import Refused
from member_agent.apply.outcome import Context
from member_agent.cluster.api import KubeError
from member_agent.cluster.handle import Handle, is_addressable


def locate(context: Context, identity: Identity, version: str) -> Handle:
    """Raises Refused. The handle's identity has no namespace if the kind has none."""
    try:
        kind = context.cluster.discovery.find(identity.group, version, identity.kind)
    except KubeError as error:
        raise Refused(failures.classify(error, identity, version)) from None
    if kind is None:
        raise Refused(failures.kind_not_served(identity, version))
    identity = kind.identity(identity.namespace, identity.name)
    if not is_addressable(identity) or (kind.namespaced and not identity.namespace):
        message = f"{identity}: it needs a namespace and a name that are not '.' or '..' and hold no '/' or '%'."
        raise Refused(failures.failed(Reason.INVALID_MANIFEST, message, f"{identity.kind} metadata"))
    if context.namespaced_only and not kind.namespaced:
        message = f"{identity} is cluster-scoped, and the placement's author is limited to namespaces."
        raise Refused(failures.failed(Reason.FORBIDDEN, message, f"cluster-scoped {identity.kind}"))
    return Handle(context.cluster.api, kind, identity, context.permit)
