"""Dry-running a placement's manifests for `fleethub diff --server`. Nothing is written."""

from __future__ import annotations

import logging
from concurrent.futures import ThreadPoolExecutor

import orjson

from fleet_api.base import Manifest
from fleet_api.errors import FleethubError
from fleet_api.identity import Identity, version_of
from fleet_api.models.resources import Takeover
from fleet_api.protocol import Preview, PreviewFailure, PreviewResult
from fleet_api.reasons import Reason
from member_agent.apply.draft import Refused
from member_agent.apply.locating import locate
from member_agent.apply.outcome import Context, Interrupted, Outcome, Record
from member_agent.apply.place import Placing
from member_agent.sync.session import Session

log = logging.getLogger(__name__)
_NO_DIGEST = "preview"
_MOST_TAKEOVERS = 200


def answer_preview(session: Session, id: int) -> None:
    try:
        preview = session.hub.preview(id)
        session.hub.send(f"previews/{id}", _dry_run(session, preview))
    except FleethubError as error:
        log.warning("Cannot answer a preview: %s", error)
    except Exception:
        log.exception("A preview failed.")


def _dry_run(session: Session, preview: Preview) -> PreviewResult:
    def rehearse(manifest: Manifest) -> Outcome:
        context = Context(
            session.cluster,
            session.hub_id,
            preview.strategy,
            preview.namespaced_only,
            permit=_never,
            fence=lambda found: found,
            manifest=lambda _: orjson.loads(orjson.dumps(manifest)),
        )
        try:
            handle = locate(context, Identity.of(manifest), version_of(manifest))
        except Refused as refusal:
            return Outcome(refusal.verdict, Record())
        return Placing(context, handle, _NO_DIGEST, Record(), dry_run=True).run()

    with ThreadPoolExecutor(8, "preview") as pool:
        outcomes = list(pool.map(rehearse, preview.manifests))
    identities = [Identity.of(manifest) for manifest in preview.manifests]
    namespaces = {identity.name for identity in identities if identity.group_kind == "/Namespace"}
    defined = {kind for outcome in outcomes for kind in outcome.defines}

    failures, unchecked = [], 0
    for manifest, identity, outcome in zip(preview.manifests, identities, outcomes, strict=True):
        verdict, version = outcome.applied, version_of(manifest)
        # A dry run cannot see the Namespaces and CRDs that the same change brings.
        if verdict.reason == Reason.NAMESPACE_MISSING:
            excused = identity.namespace in namespaces
        else:
            schema = verdict.reason in (Reason.KIND_NOT_SERVED, Reason.INVALID_MANIFEST)
            excused = schema and (identity.group, version, identity.kind) in defined
        unchecked += excused
        if verdict.status != "True" and not excused:
            ref = identity._asdict()
            failures.append(PreviewFailure(**ref, version=version, reason=verdict.reason, message=verdict.message))
    takeovers = [
        Takeover(**identity._asdict(), version=version_of(manifest), fields=outcome.takeover)
        for manifest, identity, outcome in zip(preview.manifests, identities, outcomes, strict=True)
        if outcome.takeover
    ]
    return PreviewResult(failures=failures, takeovers=takeovers[:_MOST_TAKEOVERS], unchecked=unchecked)


def _never() -> None:
    raise Interrupted
