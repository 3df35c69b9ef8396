"""KubeFleet's ClusterResourceOverride and ResourceOverride as a Placement's overrides."""

from collections.abc import Container, Sequence
from typing import Any, Literal

from pydantic import Field

from fleet_api.base import StrictModel, Text
from fleet_api.identity import Identity
from fleet_api.spec.placement import OverrideRule
from fleet_sources.kubefleet.inventory import ENVELOPE_KINDS, InputObject

OVERRIDE_KINDS = ("ClusterResourceOverride", "ResourceOverride")


class _PlacementRef(StrictModel):
    name: Text
    scope: Literal["Cluster", "Namespaced"] = "Cluster"


class _Selector(StrictModel):
    group: Text = ""
    version: Text = ""
    kind: Text
    name: Text
    # The server fills this in on an exported override, and KubeFleet ignores it there.
    selection_scope: Text = ""


class _Policy(StrictModel):
    override_rules: list[OverrideRule] = Field(min_length=1)


class _Spec(StrictModel):
    placement: _PlacementRef | None = None
    policy: _Policy


class _ClusterSpec(_Spec):
    cluster_resource_selectors: list[_Selector] = Field(min_length=1)


class _NamespacedSpec(_Spec):
    resource_selectors: list[_Selector] = Field(min_length=1)


def convert_overrides(
    config: Sequence[InputObject],
    placement: InputObject,
    placed: Sequence[Identity],
    envelopes: Container[Identity],
    notes: list[str],
) -> list[dict[str, Any]]:
    """Converts a placement's overrides. With no manifests in `placed`, any override that may apply is kept."""
    targets = {*placed, *(identity._replace(namespace="") for identity in placed)}
    targets |= {Identity("", "Namespace", "", identity.namespace) for identity in placed}
    overrides = []
    # KubeFleet's order: cluster overrides first, so that namespaced ones win, and each kind by name.
    for item in sorted((e for e in config if e.identity.kind in OVERRIDE_KINDS), key=lambda e: e.identity):
        namespace = item.identity.namespace
        spec = item.spec(_NamespacedSpec) if namespace else item.spec(_ClusterSpec)
        selectors = spec.resource_selectors if isinstance(spec, _NamespacedSpec) else spec.cluster_resource_selectors
        wanted = [Identity(selector.group, selector.kind, namespace, selector.name) for selector in selectors]
        if spec.placement and not _refers_to(spec.placement, namespace, placement):
            notes.append(f"{item} is left out of {placement}: it is for the placement {spec.placement.name!r}.")
        elif wrapper := next((each for each in wanted if each.kind in ENVELOPE_KINDS or each in envelopes), None):
            raise item.document.refusal(
                f"{item} selects the envelope {wrapper}, but envelopes are unwrapped. "
                "Select the object within it, and start each path at that object."
            )
        elif placed and targets.isdisjoint(wanted):
            notes.append(f"{item} is left out of {placement}: it selects nothing that is placed.")
        elif rules := _rules(item, spec.policy.override_rules, notes):
            resources = [selector for identity in wanted for selector in _selectors(identity)]
            overrides.append({"name": item.identity.name, "resourceSelectors": resources, "overrideRules": rules})
    return overrides


def _refers_to(reference: _PlacementRef, namespace: str, placement: InputObject) -> bool:
    scope = namespace if reference.scope == "Namespaced" else ""
    return (scope, reference.name) == (placement.identity.namespace, placement.identity.name)


def _selectors(identity: Identity) -> list[dict[str, str]]:
    itself = {field: value for field, value in identity._asdict().items() if value or field == "group"}
    # An override of a Namespace also reaches everything in it.
    return [itself, {"namespace": identity.name}] if identity.group_kind == "/Namespace" else [itself]


def _rules(item: InputObject, rules: Sequence[OverrideRule], notes: list[str]) -> list[dict[str, Any]]:
    """Converts an override's rules. One with no selector is left out: in KubeFleet it matches no member, here all."""
    converted = []
    for index, rule in enumerate(rules):
        terms = rule.cluster_selector.cluster_selector_terms if rule.cluster_selector else []
        labelled = [term for term in terms if term.label_selector is not None]
        if rule.cluster_selector is None or (terms and not labelled):
            missing = "labelSelector" if terms else "clusterSelector"
            notes.append(f"{item}: overrideRules[{index}] is left out: with no {missing}, it matches no member.")
            continue
        rule.cluster_selector.cluster_selector_terms = labelled
        converted.append(rule.model_dump(mode="json", exclude_unset=True))
    return converted
