"""The two routes that take manifests, apply and diff, and those that say what need not be sent or read."""

import asyncio
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from fleet_api.base import NAME_PATTERN, NAMESPACE_PATTERN
from fleet_api.models.inputs import InputDigests, InputKeys, InputReads, UnchangedInputs
from fleet_api.models.operations import Diff
from fleet_api.models.placements import ApplyResult, StoredManifests
from hub.features.members import requests
from hub.features.placements import dry_runs, inputs, preview
from hub.features.placements.member_renders import outputs_for_diff
from hub.features.placements.references import list_references, load_referenced, referable_bytes
from hub.features.placements.submission import Submission, read_submission
from hub.features.placements.submit import may_remove, require_within_scope, submit
from hub.features.placements.trial import try_charts
from hub.features.removals.relabels import await_changes
from hub.features.repositories.runs import LONGEST_WAIT_SECONDS
from hub.http.audited import audited, not_audited
from hub.http.bodies import GuardedRoute, reader_of
from hub.http.dependencies import Deployer, Store, bearer_token
from hub.principal import Principal
from hub.store.placements import placement_or_none
from hub.store.transaction import Txn

router = APIRouter(route_class=GuardedRoute, tags=["placements"])
# A chart that loops occupies one of these threads, and none of the threads that other requests need.
_HELM_THREADS = ThreadPoolExecutor(8, "trial")
_Name = Annotated[str, Path(pattern=NAME_PATTERN, max_length=253)]
_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {"schema": {"$ref": "#/components/schemas/PlacementRequest"}},
            "application/yaml": {"schema": {"type": "string", "description": "What `fleethub apply -f` reads."}},
        },
    }
}


async def _submission(
    request: Request,
    name: _Name,
    principal: Deployer,
    store: Store,
    include_generated: Annotated[bool, Query(alias="includeGenerated")] = False,
    namespace: Annotated[
        str | None,
        Query(pattern=NAMESPACE_PATTERN, max_length=63, description="For objects that name none."),
    ] = None,
) -> Submission:
    principal.require_placement(name)
    body = await request.body()

    def referenced(references: Collection[str]) -> dict[str, bytes]:
        return store.read(load_referenced, principal, name, references)

    # A reference can stand for a large manifest.
    referred = await run_in_threadpool(store.read, referable_bytes, name) if b"sha256:" in body else 0
    reader = reader_of(request)
    await reader.take_turn(request, len(body) + referred)
    # A huge body keeps its turn to the end. Any other must not, since Helm or a member may take long.
    async with reader.large_turn:
        submission = await run_in_threadpool(
            read_submission, name, body, include_generated=include_generated, namespace=namespace, referenced=referenced
        )
    request.state.author = principal = _fitting(principal, name, submission)
    if not submission.spec.is_rendered:
        return submission
    return await asyncio.wrap_future(_HELM_THREADS.submit(try_charts, store, principal, name, submission))


def _fitting(principal: Principal, name: str, submission: Submission) -> Principal:
    """The principal narrowed to one of its grants that covers the whole submission."""

    def check(each: Principal) -> None:
        require_within_scope(each, name, submission.spec.policy.cluster_names, submission.namespaces)

    return principal.narrowed(check)


_Submission = Annotated[Submission, Depends(_submission)]


async def _author(request: Request, _: _Submission) -> Principal:
    principal: Principal = request.state.author
    return principal


_Author = Annotated[Principal, Depends(_author)]


async def _credential(request: Request, principal: Deployer) -> str:
    """Whose records of inputs count. A CI job has a new token for each run, so it goes by its subject and grants."""
    if principal.kind == "job":
        return f"job {principal.subject} {sorted(principal.grants)}"
    return f"token {bearer_token(request)}"


_Credential = Annotated[str, Depends(_credential)]


@router.post("/inputs/reads")
@not_audited
def list_input_reads(body: InputKeys, credential: _Credential, store: Store) -> InputReads:
    """What was read for each of these inputs when the caller last applied it."""
    return store.read(inputs.list_reads, credential, body.keys)


@router.post("/inputs/unchanged")
@not_audited
def find_unchanged_inputs(
    request: Request, body: InputDigests, principal: Deployer, credential: _Credential, store: Store
) -> UnchangedInputs:
    """The inputs whose apply would change nothing. The audit trail has an apply for each."""
    found = store.read(inputs.find_unchanged, principal, credential, body.digests, with_status=body.with_status)
    if found:
        draft = replace(request.state.audit, action="apply_placement")
        store.write(draft.record_each, [f"placements/{each.name}" for each in found.values()])
    return UnchangedInputs(unchanged=found)


@router.get("/placements/{name}/held")
def list_held_manifests(name: _Name, principal: Deployer, store: Store) -> StoredManifests:
    """The SHA-256 of each manifest in the latest revision, as compact JSON with sorted keys. Secrets are left out."""
    return store.read(list_references, principal, name)


@router.put("/placements/{name}", openapi_extra=_BODY, responses={201: {"model": ApplyResult}})
@audited("apply_placement")
def apply_placement(
    name: _Name,
    principal: _Author,
    submission: _Submission,
    credential: _Credential,
    store: Store,
    response: Response,
    if_match: Annotated[str | None, Header()] = None,
    allow_rolled_back: Annotated[bool, Query(alias="allowRolledBack")] = False,
    confirm: Annotated[
        str | None, Query(description="Confirm the removal that the diff gave with this id, or with * whichever it is.")
    ] = None,
    more_follows: Annotated[
        bool,
        Query(alias="moreFollows", description="A change that removes an object waits for `synced`, up to 10 minutes."),
    ] = False,
) -> ApplyResult:
    """Create or replace a placement. The same content again makes no new revision."""

    def save(txn: Txn) -> ApplyResult:
        old = placement_or_none(txn, name, lock=True) if more_follows else None
        result = submit(txn, principal, name, submission, if_match, allow_rolled_back, confirm)
        is_changed = result.result == "Changed"
        if old and (old.awaits_change_until or (is_changed and may_remove(txn, old, submission, result))):
            await_changes(txn, [name], LONGEST_WAIT_SECONDS)
            result.awaits_sync = True
        inputs.remember_input(txn, principal, credential, name, submission)
        return result

    result = store.write(save)
    response.status_code = 201 if result.result == "Created" else 200
    response.headers["ETag"] = f'"{result.metadata.generation}"'
    return result


@router.post("/placements/{name}/diff", openapi_extra=_BODY)
@audited("diff_placement", reveals=["show"])
async def diff_placement(
    name: _Name,
    principal: _Author,
    submission: _Submission,
    store: Store,
    server: Annotated[bool, Query(description="Also have each member's agent dry-run the change.")] = False,
    timeout: Annotated[float, Query(alias="timeoutSeconds", gt=0, le=600)] = 30,
    render_charts: Annotated[
        bool,
        Query(alias="renderCharts", description="With false, a chart's changes are not listed, only what it removes."),
    ] = True,
    show: Annotated[
        Literal["decrypted"] | None, Query(description="Show what SOPS decrypted, in objects other than Secrets.")
    ] = None,
) -> Diff:
    """What applying this would change. Nothing is written to any member."""
    outputs = None
    if submission.charts and render_charts:
        outputs = await asyncio.wrap_future(
            _HELM_THREADS.submit(outputs_for_diff, store, principal, name, submission, timeout)
        )
    found = await run_in_threadpool(
        store.read, preview.preview, principal, name, submission, outputs, show_decrypted=bool(show)
    )
    if server:
        asked = await run_in_threadpool(store.write, dry_runs.ask_for_dry_runs, found, timeout)
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline and await run_in_threadpool(store.read, requests.any_unanswered, asked):
            await asyncio.sleep(0.1)
        answers = await run_in_threadpool(store.write, requests.take_answers, asked)
        await run_in_threadpool(dry_runs.add_dry_runs, found, answers)
    return found.diff
