"""When an object may be deleted so that it can be created again."""

from __future__ import annotations

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from fleet_api.pruning import why_kept
from member_agent.cluster.api import KubeError
from member_agent.cluster.handle import Handle

_ANNOTATION = "fleethub/recreate"
# What the old object itself causes, and its deletion cures.
_TAKEN_BY_OLD_OBJECT = ("already allocated", "exceeded quota")


def is_allowed(identity: Identity, body: Manifest) -> bool:
    holds_data = why_kept(identity, {}, adopted=False) is not None
    return body["metadata"]["annotations"].get(_ANNOTATION) == "true" and not holds_data


def check_replacement(handle: Handle, body: Manifest) -> None:
    """Raise KubeError if the new object would be refused, while the old one is still there to be kept."""
    try:
        handle.create(body, dry_run=True)
    except KubeError as error:
        # The server finds that the name is taken only after validation and admission have passed.
        if not error.is_race and not any(text in error.message for text in _TAKEN_BY_OLD_OBJECT):
            raise
