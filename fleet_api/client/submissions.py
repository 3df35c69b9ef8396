"""The calls that send manifests."""

from __future__ import annotations

import contextlib
from base64 import b64encode
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import orjson

import fleet_api
from fleet_api.base import Manifest
from fleet_api.client.connection import Connection, path_of
from fleet_api.decrypted import decrypted_of, unmanaged_of, variants_of
from fleet_api.errors import ApiError
from fleet_api.input_records import InputRecord
from fleet_api.models.inputs import MOST_INPUTS, InputReads, UnchangedInput, UnchangedInputs
from fleet_api.models.placements import (
    ApplyResult,
    StoredManifests,
)
from fleet_api.models.removals import removal_id
from fleet_api.references import with_references
from fleet_api.spec.placement import PlacementSpec
from fleet_api.variants import encode_variants

_Reply = TypeVar("_Reply")
# Asking which manifests the hub has would cost more than sending so little.
_SENT_WHOLE_BYTES = 4096
_STATUSES_AT_ONCE = 100
# A hub that does not answer delays the submission, which then says so, by this much.
_READS_TIMEOUT = 15


def placement_body(
    manifests: Sequence[Manifest], spec: PlacementSpec | None, charts: Mapping[str, bytes] | None
) -> dict[str, Any]:
    body = {"spec": spec.to_json() if spec else {}, "manifests": list(manifests)}
    if variants := variants_of(manifests):
        body["variants"] = encode_variants(variants)
    if decrypted := decrypted_of(manifests):
        body["decrypted"] = decrypted
    if unmanaged := unmanaged_of(manifests):
        body["unmanaged"] = sorted(unmanaged)
    return body | {"charts": {name: b64encode(data).decode() for name, data in charts.items()}} if charts else body


class SubmissionCalls(Connection):
    def apply(
        self,
        name: str,
        manifests: Sequence[Manifest],
        spec: PlacementSpec | None = None,
        *,
        charts: Mapping[str, bytes] | None = None,
        include_generated: bool = False,
        allow_rolled_back: bool = False,
        if_generation: int | None = None,
        confirm: str | bool = False,
        record: InputRecord | None = None,
        more_follows: bool = False,
    ) -> ApplyResult:
        """Create or replace a placement. `charts` has an archive for each helm source, as `Bundle.charts` does.

        `confirm` lets a large removal go ahead: the one with that id in `diff`, or with True the one in the result.
        With `more_follows`, a change that removes an object waits for `end_sync`, as it may be moving.
        `record` is for the command line, as are `input_reads` and `unchanged_inputs`.
        """
        query = {
            "includeGenerated": include_generated,
            "allowRolledBack": allow_rolled_back,
            "confirm": removal_id(confirm),
            "moreFollows": more_follows,
        }
        headers = {} if if_generation is None else {"If-Match": f'"{if_generation}"'}
        body = placement_body(manifests, spec, charts) | ({"input": record.to_json()} if record else {})
        send = partial(self._call, ApplyResult, "PUT", path_of("placements", name), query=query, headers=headers)
        return self._send_changes(name, body, send)

    def diff(
        self,
        name: str,
        manifests: Sequence[Manifest],
        spec: PlacementSpec | None = None,
        *,
        charts: Mapping[str, bytes] | None = None,
        include_generated: bool = False,
        server: bool = False,
        timeout_seconds: float = 30,
        render_charts: bool = True,
        show_decrypted: bool = False,
    ) -> fleet_api.Diff:
        """What `apply` would change. With `server`, each member's agent also dry-runs it.

        Without `render_charts`, it only forecasts what a change to a chart removes, and no member is asked.
        `show_decrypted` shows what SOPS decrypted, in objects other than Secrets.
        """
        query: dict[str, object] = {
            "includeGenerated": include_generated,
            "server": server,
            "timeoutSeconds": timeout_seconds,
        }
        query |= {"renderCharts": render_charts, "show": "decrypted" if show_decrypted else None}
        path, body = path_of("placements", name, "diff"), placement_body(manifests, spec, charts)
        send = partial(self._call, fleet_api.Diff, "POST", path, query=query, timeout=timeout_seconds + 120)
        return self._send_changes(name, body, send)

    def input_reads(self, keys: Collection[str]) -> dict[str, list[str]]:
        """The reads in the caller's own record of each input, by key."""
        listed, reads = list(keys), dict[str, list[str]]()
        for start in range(0, len(listed), MOST_INPUTS):
            body = {"keys": listed[start : start + MOST_INPUTS]}
            reads |= self._call(InputReads, "POST", "/inputs/reads", body, timeout=_READS_TIMEOUT).reads
        return reads

    def unchanged_inputs(self, digests: Mapping[str, str], *, with_status: bool = False) -> dict[str, UnchangedInput]:
        """The inputs for which `apply` would change nothing, by key."""
        listed, unchanged = list(digests.items()), dict[str, UnchangedInput]()
        if listed:
            # The reply's validator reuses this one, and so do those of the calls that follow for a changed input.
            PlacementSpec.model_rebuild()
        size = _STATUSES_AT_ONCE if with_status else MOST_INPUTS
        for start in range(0, len(listed), size):
            body = {"digests": dict(listed[start : start + size]), "withStatus": with_status}
            unchanged |= self._call(UnchangedInputs, "POST", "/inputs/unchanged", body).unchanged
        return unchanged

    def _send_changes(self, name: str, body: dict[str, Any], send: Callable[[object], _Reply]) -> _Reply:
        """Send references in place of the manifests that the hub has. If it has lost one meanwhile, send them all."""
        if stored := self._stored_references(name, body["manifests"]):
            try:
                return send(body | {"manifests": with_references(body["manifests"], stored)})
            except ApiError as error:
                if error.status != 424:
                    raise
        return send(body)

    def _stored_references(self, name: str, manifests: Sequence[Manifest]) -> set[str]:
        # The submission itself reports whatever is wrong.
        with contextlib.suppress(ApiError, orjson.JSONEncodeError):
            if len(orjson.dumps(manifests)) > _SENT_WHOLE_BYTES:
                return set(self._call(StoredManifests, "GET", path_of("placements", name, "held")).references)
        return set()
