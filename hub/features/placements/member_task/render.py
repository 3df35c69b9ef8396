"""Rendering each changed binding. No transaction is open and no lock is held, so this may take its time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from fleet_api.reasons import Reason
from hub.decisions.revisions.contents import RenderedObjects
from hub.decisions.revisions.operation import operation_for
from hub.decisions.revisions.overrides import OverrideError
from hub.features.placements.member_task.load import ChangedBinding, MemberBatch
from hub.store.inventories import render_labels
from hub.store.schema import StoredWork


@dataclass(frozen=True)
class RenderedBinding:
    source: ChangedBinding
    result: tuple[StoredWork, RenderedObjects] | OverrideError | None
    """None for a withdrawal, which needs no rendering."""


def render(batch: MemberBatch, digest_of: Callable[[bytes], str]) -> list[RenderedBinding]:
    rendered = [RenderedBinding(binding, None) for binding in batch.bindings if binding.withdrawn]
    with_render = cache(lambda id, output: batch.revisions[id][1].with_render(batch.outputs[output], digest_of))
    for binding in (each for each in batch.bindings if not each.withdrawn):
        revision, contents = batch.revisions[binding.revision_id]
        if binding.render_error:
            error = OverrideError(binding.member, binding.render_error, Reason(binding.render_reason or ""))
            rendered.append(RenderedBinding(binding, error))
            continue
        if contents.charts:
            contents = with_render(binding.revision_id, binding.output)
        operation, run = operation_for(revision, binding.work, installed=binding.installed or bool(binding.took_over))
        work = StoredWork(
            placement=binding.placement,
            placement_generation=revision.generation,
            revision=revision.number,
            content=revision.content,
            operation=operation,
            run=run,
            retry=binding.retry,
            strategy=revision.apply_strategy,
            namespaced_only=revision.namespaced_only,
            forced_rollback=revision.forced_rollback,
        )
        labels = render_labels(binding.given_labels, binding.member_labels)
        try:
            objects = contents.render(binding.member, labels, binding.replicas, digest_of)
            rendered.append(RenderedBinding(binding, (work, objects)))
        except OverrideError as failure:
            rendered.append(RenderedBinding(binding, failure))
    return rendered
