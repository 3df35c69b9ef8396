"""Which resources make up each step of a work, and whether the next step may start."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from fleet_api.protocol import AWAITING_STEP, ConditionReport, WorkResource
from member_agent.reconcile.resource_state import ResourceState

AWAITING = ConditionReport(status="False", reason=AWAITING_STEP, message="It waits for an earlier step or hook.")


def by_step(states: Sequence[ResourceState]) -> dict[int, list[ResourceState]]:
    """Lowest first. A Namespace goes no later than the first object in it, which could never be applied otherwise."""
    first_use: dict[str, int] = {}
    for resource in (state.resource for state in states):
        first_use[resource.namespace] = min(resource.step, first_use.get(resource.namespace, resource.step))
    steps = defaultdict(list)
    for state in states:
        step, is_namespace = state.resource.step, state.identity.group_kind == "/Namespace"
        steps[min(step, first_use.get(state.identity.name, step)) if is_namespace else step].append(state)
    return dict(sorted(steps.items()))


def needed_by_hooks(states: Iterable[ResourceState], hooks: Sequence[WorkResource]) -> list[ResourceState]:
    """What Helm creates before any hook runs: the namespace, and CRDs. A change to one of them waits for its step."""
    namespaces = {hook.namespace for hook in hooks}

    def is_needed(state: ResourceState) -> bool:
        if state.identity.group_kind == "/Namespace":
            return state.identity.name in namespaces
        return state.identity.group_kind == "apiextensions.k8s.io/CustomResourceDefinition" and state.resource.step <= 0

    return [state for state in states if hooks and not state.known.last_applied and is_needed(state)]


def is_changed(state: ResourceState) -> bool:
    """Only a change waits for its step. What the member holds already is repaired at any time."""
    return state.known.last_applied != state.resource.digest


def is_available(state: ResourceState) -> bool:
    """Of a resource that is not due. One that has not been read counts, so read it first if anything waits for it."""
    health = state.available
    return state.result is None or (state.is_applied and health is not None and health.status == "True")
