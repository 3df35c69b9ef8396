"""The objects of a revision, and building from them the objects of one member."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import orjson

from fleet_api.base import Manifest
from fleet_api.errors import PatchError
from fleet_api.identity import Identity
from fleet_api.member_variables import NAME_LABEL, label_keys
from fleet_api.protocol import OrderedRelease
from fleet_api.reasons import Reason
from fleet_api.spec.placement import Override, OverrideRule, PlacementSpec
from fleet_api.spec.selectors import selects
from fleet_api.spec.variables import Variables
from fleet_api.steps import events_in, object_key
from fleet_sources.manifests.namespaces import is_created_namespace
from fleet_sources.manifests.substitution import Substitution
from hub.decisions.revisions.charts import Charts, MemberKeys
from hub.decisions.revisions.member_names import as_named_on
from hub.decisions.revisions.overrides import OverrideError, apply_overrides, has_overrides
from hub.decisions.revisions.refs import ManifestRef, canonical
from hub.decisions.revisions.templates import expanded, head_of, is_template
from hub.decisions.revisions.variables import ObjectData, substitution_for, variable_inputs
from hub.decisions.revisions.variants import Choice, Variants


@dataclass(frozen=True)
class BuiltObjects:
    objects: Mapping[str, ManifestRef]
    new_blobs: Mapping[str, bytes]
    """By digest, the manifests that are not stored with the revision."""
    releases_of_hooks: Mapping[str, OrderedRelease] = field(default_factory=dict)
    """Only a diff fills this in, to list the hooks in their order."""


@dataclass(frozen=True)
class Contents:
    """A revision's objects by key. Only those that can differ between members are loaded as whole manifests.

    A member's objects are made in this order: its variants are chosen, its render of the charts is added, its variables
    expand, and its overrides apply. `labels` always include the member's name.
    """

    objects: Mapping[str, ManifestRef]
    per_member: Mapping[str, Manifest]
    overrides: Sequence[Override]
    charts: Charts | None = None
    """If it has to be rendered, a member gets what `with_render` gives."""
    unstored: Mapping[str, bytes] = field(default_factory=dict)
    """By digest, the manifests that came from a member's render."""
    variants: Variants | None = None
    variables: Variables | None = None
    rendered: frozenset[str] = frozenset()
    """The keys of the objects that came from a member's render. No variable expands in those."""
    read: ObjectData = field(default_factory=dict)
    """What a member's render has read there."""
    has_member_sources: bool = False
    """As in PlacementSpec."""

    @classmethod
    def of(
        cls,
        spec: PlacementSpec,
        objects: Mapping[str, ManifestRef],
        per_member: Mapping[str, Manifest],
        variants: Variants | None,
    ) -> Contents:
        """Without the charts."""
        return cls(
            objects,
            per_member,
            spec.overrides,
            variants=variants,
            variables=spec.variables,
            has_member_sources=spec.has_member_sources,
        )

    def with_render(self, output: bytes, digest_of: Callable[[bytes], str], read: ObjectData | None = None) -> Contents:
        """A copy in which one member's render of the charts replaces the revision's sample."""
        objects, divided = dict(self.listed), self.charts.divided if self.charts else ()
        per_member = {key: each for key, each in self.per_member.items() if key in objects}
        unstored = {}
        for manifest in orjson.loads(output):
            key, digest = object_key(manifest), digest_of(content := canonical(manifest))
            objects[key], unstored[digest] = ManifestRef.of(manifest, digest), content
            if key in divided or has_overrides(manifest, self.overrides) or is_created_namespace(manifest):
                per_member[key] = manifest
        rendered = frozenset(objects.keys() - self.listed.keys())
        own = replace(self, objects=dict(sorted(objects.items())), per_member=per_member, unstored=unstored)
        return replace(own, charts=None, rendered=rendered, read=read or {})

    def for_member(self, labels: Mapping[str, str]) -> Contents:
        """These contents with the objects of the member's variants among them. Raises OverrideError."""
        if self.variants is None:
            return self
        if (choice := self.variants.choice(labels)) not in self._by_choice:
            self._by_choice[choice] = self._with_variants(self.variants, labels)
        return self._by_choice[choice]

    def _with_variants(self, variants: Variants, labels: Mapping[str, str]) -> Contents:
        objects, per_member, rendered = dict(self.objects), dict(self.per_member), set(self.rendered)
        sample = set(self.charts.sample if self.charts else ())
        for path, chosen in variants.chosen(labels):
            for key, ref in chosen.items():
                manifest = variants.manifests.get(ref.digest)
                if key in objects and key not in sample:
                    if objects[key].digest == ref.digest or is_created_namespace(manifest):
                        continue
                    if not is_created_namespace(per_member.get(key)):
                        cause = f"{Identity.parse(key)} is in {path} and elsewhere, with different content. Keep one."
                        raise OverrideError(labels.get(NAME_LABEL, ""), cause, Reason.SOURCE_FAILED)
                objects[key] = ref
                per_member.pop(key, None)
                per_member |= {key: manifest} if manifest else {}
                sample.discard(key)
                rendered.discard(key)
        charts = self.charts and replace(self.charts, sample=frozenset(sample))
        ordered = dict(sorted(objects.items()))
        return replace(
            self, objects=ordered, per_member=per_member, charts=charts, variants=None, rendered=frozenset(rendered)
        )

    def build(
        self, member: str, labels: Mapping[str, str], replicas: Mapping[str, int], digest_of: Callable[[bytes], str]
    ) -> BuiltObjects:
        """One member's objects, after its variables, overrides and share of the replicas. Raises OverrideError."""
        assert self.charts is None, "the sample may hold a password, which no two members may share"
        if self.variants:
            return self.for_member(labels).build(member, labels, replicas, digest_of)
        objects, new_blobs = dict(self.objects), dict(self.unstored)
        renamed: list[tuple[str, ManifestRef]] = []
        substitution = self._substitution(labels) if self._templates else None
        for key, manifest in sorted(self.per_member.items()):
            if substitution and key in self._templates:
                manifest = expanded(manifest, substitution, member)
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
                if key in self._templates and object_key(result) != key:
                    renamed.append((object_key(result), objects.pop(key)))
        for key, ref in renamed:
            if objects.setdefault(key, ref) != ref:
                cause = f"two objects come out as {Identity.parse(key)}. Keep one."
                raise OverrideError(member, cause, Reason.SUBSTITUTION_FAILED)
        return BuiltObjects(dict(sorted(objects.items())) if renamed else objects, new_blobs)

    def own_manifest(self, key: str, labels: Mapping[str, str], read: ObjectData | None = None) -> Manifest | None:
        """The member's copy of an object that values are read from, if the placement has it. Raises OverrideError.

        `read` is what the variables' `from` has found. Without it, only the variables that the spec gives expand.
        """
        own, member = self.for_member(labels), labels.get(NAME_LABEL, "")
        if (manifest := own.unexpanded_manifest(key, labels)) is None:
            return None
        if own.variables and key in own._templates:
            variables = own.variables.model_copy(update={"from_objects": []}) if read is None else own.variables
            substitution = replace(own, variables=variables, read=read or {})._substitution(labels)
            manifest = expanded(manifest, substitution, member)
        return apply_overrides(manifest, self.overrides, member=member, labels=labels)

    def unexpanded_manifest(self, key: str, labels: Mapping[str, str]) -> Manifest | None:
        """As `own_manifest`, before variables and overrides. None if the member's sources fail."""
        with contextlib.suppress(OverrideError):
            own = self.for_member(labels)
            return own.per_member.get(key) if key in own.listed else None
        return None

    def keys_for(self, labels: Mapping[str, str]) -> MemberKeys | None:
        """The objects that a member gets, found without applying any patch. None if it can get nothing at all."""
        try:
            return self.for_member(labels)._keys_for(labels)
        except OverrideError:
            return None

    def _keys_for(self, labels: Mapping[str, str]) -> MemberKeys:
        deletes = [(rule, keys) for rule, keys, _ in self._rules if rule.override_type == "Delete"]
        withheld = [keys for rule, keys in deletes if rule.applies_to(labels)]
        if not (withheld or self._templated_heads):
            return self._every_key
        keys = set(self.objects).difference(self._templated_heads)
        keys -= {key for some in withheld for key in some if not events_in(key)}
        substitution = self._substitution(labels) if self._templated_heads else None
        for template in self._templated_heads.values():
            assert substitution
            head = expanded(template, substitution, labels.get(NAME_LABEL, ""))
            rules = (
                rule
                for each in self.overrides
                if selects(each.resource_selectors, head)
                for rule in each.override_rules
            )
            if not any(rule.override_type == "Delete" and rule.applies_to(labels) for rule in rules):
                keys.add(object_key(head))
        return _with_hooks(frozenset(keys))

    def label_inputs(self, labels: Mapping[str, str]) -> str:
        """The variants and rules that apply, and the labels that they read. Labels that agree give the same work."""
        if self.variants:
            own = ""
            with contextlib.suppress(OverrideError):
                own = self.for_member(labels).label_inputs(labels)
            paths = zip(self.variants.choice(labels), self.variants.sources, strict=True)
            found = [path if path in by_path or not source.optional else None for path, (source, by_path) in paths]
            return json.dumps(found) + own
        inputs: list[object] = [
            [labels.get(key) for key in read] if rule.applies_to(labels) else None for rule, _, read in self._rules
        ]
        inputs += self.charts.label_inputs(labels) if self.charts else ()
        if self.variables:
            inputs += [variable_inputs(self.variables, labels), [labels.get(key) for key in self._labels_in_templates]]
        return json.dumps(inputs)

    def selection(self, labels: Mapping[str, str]) -> str:
        """Which charts, memberValues and Delete rules apply. Members that agree on this mostly get the same render."""
        rules = (rule for each in self.overrides for rule in each.override_rules if rule.override_type == "Delete")
        applies = [
            *(self.charts.selection(labels) if self.charts else ()),
            *(rule.applies_to(labels) for rule in rules),
        ]
        return "".join(str(int(each)) for each in applies)

    def keys_of_render(self, rendered: Contents, labels: Mapping[str, str]) -> MemberKeys | None:
        """The keys of the objects that a member gets from `rendered`, which is a result of `with_render`."""
        assert self.charts
        if (keys := rendered.keys_for(labels)) is None:
            return None
        expected = self.tried_keys(labels, keys.wanted) or ()
        unforeseen = keys.wanted.difference(expected, self.listed, self.keys_outside_render(labels))
        found = {"content": self.charts.content, "selection": self.whole_selection(labels), "unforeseen": unforeseen}
        return keys.model_copy(update=found)

    def is_rendered_as(self, labels: Mapping[str, str], known: MemberKeys) -> bool:
        """Whether `known` is of a render of these very charts, for a member with these labels."""
        assert self.charts
        return (known.content, known.selection) == (self.charts.content, self.whole_selection(labels))

    def forecast(self, labels: Mapping[str, str], known: MemberKeys) -> frozenset[str]:
        """The objects that the charts will give a member whose newest render has `known`."""
        assert self.charts
        if self.is_rendered_as(labels, known):
            return known.wanted
        forecast = self.tried_keys(labels, known.wanted)
        if forecast is None or self._without_render.keys_for(labels) is None:
            return known.wanted.union(self.listed)
        return forecast | known.unforeseen | self.keys_outside_render(labels)

    def tried_keys(self, labels: Mapping[str, str], existing: frozenset[str]) -> frozenset[str] | None:
        """The trial's objects for this member, under the names that they have there. None if it had no trial."""
        assert self.charts
        trial, selection = self.charts.trial, self.selection(labels)
        keys = trial.forecasts.get(selection)
        return keys and as_named_on(keys, trial.labels.get(selection, {}), labels, existing)

    def labels_in_values(self, labels: Mapping[str, str]) -> dict[str, str]:
        """Those of a member's labels that its charts may be given. Any may come through `variables`."""
        read = self.charts.member_variables if self.charts else ()
        return {key: value for key, value in labels.items() if self.variables or key in read}

    def keys_outside_render(self, labels: Mapping[str, str]) -> frozenset[str]:
        """A member's objects that come from no chart, if members differ in those. A forecast leaves them out."""
        keys = self._without_render.keys_for(labels) if self.variants or self.variables else None
        return keys.wanted if keys else frozenset()

    def whole_selection(self, labels: Mapping[str, str]) -> str:
        """Members that agree on this get the same keys from one render."""
        own = self.label_inputs(labels) if self.variants or self.variables else ""
        return self.selection(labels) + own + (labels.get(NAME_LABEL, "") if self.variables else "")

    def every_listed(self) -> Iterator[tuple[str, ManifestRef]]:
        """Each object that comes from no chart, in any variant. One key may come several times."""
        yield from self.listed.items()
        variants = self.variants.by_path().values() if self.variants else ()
        yield from dict.fromkeys(item for each in variants if not isinstance(each, str) for item in each.items())

    def template_manifests(self) -> list[Manifest]:
        """Each manifest in which variables expand, in any variant."""
        of_variants = filter(is_template, self.variants.manifests.values() if self.variants and self.variables else ())
        return [*(self.per_member[key] for key in self._templates), *of_variants]

    @cached_property
    def listed(self) -> Mapping[str, ManifestRef]:
        """The objects that do not come from a chart."""
        return {key: ref for key, ref in self.objects.items() if not (self.charts and key in self.charts.sample)}

    def _substitution(self, labels: Mapping[str, str]) -> Substitution:
        assert self.variables
        try:
            return substitution_for(self.variables, labels, self.read)
        except PatchError as error:
            raise OverrideError(
                labels.get(NAME_LABEL, ""), f"variables: {error}.", Reason.SUBSTITUTION_FAILED
            ) from None

    @cached_property
    def _by_choice(self) -> dict[Choice, Contents]:
        return {}

    @cached_property
    def _without_render(self) -> Contents:
        return self.with_render(b"[]", bytes.hex)

    @cached_property
    def _every_key(self) -> MemberKeys:
        """One value that most members of a fleet share."""
        return _with_hooks(frozenset(self.objects))

    @cached_property
    def _templates(self) -> frozenset[str]:
        own = (key for key in self.per_member if self.variables and key in self.listed and key not in self.rendered)
        return frozenset(key for key in own if is_template(self.per_member[key]))

    @cached_property
    def _templated_heads(self) -> Mapping[str, Manifest]:
        """The heads of the templates whose variables may decide their key, or which overrides select them."""
        heads = {key: head_of(self.per_member[key]) for key in self._templates}
        return {key: head for key, head in heads.items() if is_template(head)}

    @cached_property
    def _labels_in_templates(self) -> list[str]:
        return label_keys(canonical([self.per_member[key] for key in self._templates]).decode())

    @cached_property
    def _rules(self) -> list[tuple[OverrideRule, set[str], list[str]]]:
        """Each rule that may select an object, with those objects and the labels that its variables read."""
        return [
            (rule, keys, label_keys(rule.model_dump_json()))
            for override in self.overrides
            if (keys := {key for key, each in self.per_member.items() if selects(override.resource_selectors, each)})
            or self.charts
            or self._templated_heads
            for rule in override.override_rules
        ]


def _with_hooks(keys: frozenset[str]) -> MemberKeys:
    """The plain objects are placed. The hooks are wanted too, since an object that becomes one is not removed."""
    hooks = frozenset(filter(events_in, keys))
    placed = keys - hooks if hooks else keys
    wanted = placed.union(Identity.parse(key).key for key in hooks) if hooks else placed
    return MemberKeys.model_construct(placed=placed, wanted=wanted)
