"""The objects of a revision, and building from them the objects of one member."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import orjson

from fleet_api.base import Manifest
from fleet_api.identity import Identity, version_of
from fleet_api.spec.placement import Override, OverrideRule
from fleet_api.spec.selectors import selects
from fleet_api.steps import events_in, object_key, step_of
from hub.decisions.revisions.charts import Charts, MemberKeys
from hub.decisions.revisions.overrides import OverrideError, apply_overrides, has_overrides
from hub.decisions.revisions.variables import label_keys


class ManifestRef(NamedTuple):
    """A stored manifest. Mappings of these are keyed by `object_key(manifest)`, which tells whether it is a hook."""

    version: str
    digest: str
    step: int | None = None
    """For a hook, its weight. None in a revision from before steps, whose objects all stay plain and unordered."""

    @classmethod
    def of(cls, manifest: Manifest, digest: str) -> ManifestRef:
        return cls(version_of(manifest), digest, step_of(manifest))


@dataclass(frozen=True)
class BuiltObjects:
    objects: Mapping[str, ManifestRef]
    new_blobs: Mapping[str, bytes]
    """By digest, the manifests that are not stored with the revision."""


@dataclass(frozen=True)
class Contents:
    """A revision's objects by key. Only those that can differ between members are loaded as whole manifests."""

    objects: Mapping[str, ManifestRef]
    per_member: Mapping[str, Manifest]
    overrides: Sequence[Override]
    charts: Charts | None = None
    """With charts, a member gets what `with_render` gives."""
    unstored: Mapping[str, bytes] = field(default_factory=dict)
    """By digest, the manifests that came from a member's render."""

    def with_render(self, output: bytes, digest_of: Callable[[bytes], str]) -> Contents:
        """A copy in which one member's render of the charts replaces the revision's sample."""
        objects, divided = dict(self.listed), self.charts.divided if self.charts else ()
        per_member = {key: each for key, each in self.per_member.items() if key in objects}
        unstored = {}
        for manifest in orjson.loads(output):
            key, digest = object_key(manifest), digest_of(content := canonical(manifest))
            objects[key], unstored[digest] = ManifestRef.of(manifest, digest), content
            if key in divided or has_overrides(manifest, self.overrides):
                per_member[key] = manifest
        return Contents(dict(sorted(objects.items())), per_member, self.overrides, unstored=unstored)

    def build(
        self, member: str, labels: Mapping[str, str], replicas: Mapping[str, int], digest_of: Callable[[bytes], str]
    ) -> BuiltObjects:
        """One member's objects, after its overrides and its share of the replicas. Raises OverrideError."""
        assert self.charts is None, "the sample may hold a password, which no two members may share"
        objects, new_blobs = dict(self.objects), dict(self.unstored)
        for key, manifest in sorted(self.per_member.items()):
            result = apply_overrides(manifest, self.overrides, member=member, labels=labels, replicas=replicas.get(key))
            if result is None:
                del objects[key]
            elif (digest := digest_of(content := canonical(result))) != objects[key].digest:
                ref = ManifestRef.of(result, digest)
                if objects[key].step is None:
                    ref = ref._replace(step=None)
                elif object_key(result) != object_key(manifest):
                    raise OverrideError(member, f"an override cannot change helm.sh/hook on {Identity.parse(key)}.")
                objects[key], new_blobs[digest] = ref, content
        return BuiltObjects(objects, new_blobs)

    def keys_for(self, labels: Mapping[str, str]) -> frozenset[str]:
        """The plain objects that a member with these labels gets, found without applying any patch."""
        withheld = [keys for rule, keys, _ in self._rules if rule.override_type == "Delete" and rule.applies_to(labels)]
        return self._keys.difference(*withheld) if withheld else self._keys

    def with_hooks(self, keys: frozenset[str]) -> frozenset[str]:
        """`keys` and the revision's hooks. An object that becomes a hook stays, so it must not count as removed."""
        if not self._hooks:
            return keys
        return self._keys_with_hooks if keys is self._keys else keys | self._hooks

    def label_inputs(self, labels: Mapping[str, str]) -> str:
        """The rules that apply, and the values that they read. Labels that agree on this give the same work."""
        inputs = [
            [labels.get(key) for key in read] if rule.applies_to(labels) else None for rule, _, read in self._rules
        ]
        return json.dumps(inputs + self.charts.label_inputs(labels) if self.charts else inputs)

    def variant(self, labels: Mapping[str, str]) -> str:
        """Which memberValues and Delete rules apply. Members that agree on this mostly get the same objects."""
        rules = (rule for each in self.overrides for rule in each.override_rules if rule.override_type == "Delete")
        applies = [*(self.charts.variant(labels) if self.charts else ()), *(rule.applies_to(labels) for rule in rules)]
        return "".join(str(int(each)) for each in applies)

    def keys_of_render(self, rendered: Contents, labels: Mapping[str, str]) -> MemberKeys:
        """The keys of the objects that a member gets from `rendered`, which is a result of `with_render`."""
        assert self.charts
        variant, placed = self.variant(labels), rendered.keys_for(labels)
        wanted = rendered.with_hooks(placed)
        unforeseen = wanted.difference(self.charts.trial.forecasts.get(variant, ()), self.listed)
        return MemberKeys(
            content=self.charts.content, variant=variant, placed=placed, wanted=wanted, unforeseen=unforeseen
        )

    def forecast(self, labels: Mapping[str, str], known: MemberKeys) -> frozenset[str]:
        """The objects that the charts will give a member whose newest render has `known`."""
        assert self.charts
        if (known.content, known.variant) == (self.charts.content, variant := self.variant(labels)):
            return known.wanted
        forecast = self.charts.trial.forecasts.get(variant)
        return known.wanted.union(self.listed) if forecast is None else forecast | known.unforeseen

    @cached_property
    def listed(self) -> Mapping[str, ManifestRef]:
        """The objects that do not come from a chart."""
        return {key: ref for key, ref in self.objects.items() if not (self.charts and key in self.charts.sample)}

    @cached_property
    def _keys(self) -> frozenset[str]:
        return frozenset(key for key in self.objects if not events_in(key))

    @cached_property
    def _keys_with_hooks(self) -> frozenset[str]:
        """One set that most members of a fleet share."""
        return self._keys | self._hooks

    @cached_property
    def _hooks(self) -> frozenset[str]:
        return frozenset(Identity.parse(key).key for key in self.objects if events_in(key))

    @cached_property
    def _rules(self) -> list[tuple[OverrideRule, set[str], list[str]]]:
        """Each rule that may select an object, with those objects and the labels that its variables read."""
        return [
            (rule, keys, label_keys(rule.model_dump_json()))
            for override in self.overrides
            if (keys := {key for key, each in self.per_member.items() if selects(override.resource_selectors, each)})
            or self.charts
            for rule in override.override_rules
        ]


def canonical(value: object) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
