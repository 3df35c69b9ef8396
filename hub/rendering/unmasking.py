"""Putting the stored values back into a spec that was read masked, edited and submitted again.

A mask is matched by what its rule does, never by the rule's position: the field that it writes, the override's name,
the objects that it selects and the members that it selects.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import orjson

from fleet_api.errors import InputError
from fleet_api.masking import MASK
from fleet_api.spec.placement import OverrideRule, PlacementSpec
from fleet_api.spec.sources import Source
from hub.rendering.helm_values import unmask_source
from hub.rendering.masking import hides, mask_spec

_REMEDY = "Give the real value; fleethub status NAME -o json --show-secrets (showSecrets=true) shows the stored ones."


class _Target(NamedTuple):
    name: str | None
    objects: bytes
    members: bytes


class _Leaf(NamedTuple):
    pointer: str
    value: Any
    write: Callable[[Any], None]


@dataclass(frozen=True)
class _Value:
    """One value that a rule writes."""

    leaf: _Leaf
    where: str
    hidden: bool
    target: _Target
    masked_rule: bytes
    masked_override: bytes


def unmask_spec(spec: PlacementSpec, stored: PlacementSpec | None) -> PlacementSpec:
    """`spec` with each mask replaced by the value that it hides in `stored`. Raises InputError if that is in doubt."""
    if spec.sources:
        held = {(each.namespace, each.release_name): each for each in (stored.helm_sources if stored else ())}
        sources = [unmask_source(each, held.get((each.namespace, each.release_name))) for each in spec.helm_sources]
        spec = spec.model_copy(update={"sources": [Source(helm=each) for each in sources]})
    if not any(leaf.value == MASK for each in spec.overrides for rule in each.override_rules for leaf in _leaves(rule)):
        return spec
    spec = spec.model_copy(deep=True)
    submitted, kept = _by_pointer(spec), _by_pointer(stored or PlacementSpec())
    for pointer, values in submitted.items():
        candidates = [each for each in kept[pointer] if each.hidden and each.leaf.value != MASK]
        for value in values:
            if value.leaf.value != MASK:
                continue
            if value.hidden:
                value.leaf.write(_stored_value(value, values, candidates))
            elif candidates and not any(each.target == value.target and not each.hidden for each in kept[pointer]):
                raise _refusal(value, "the override no longer selects a Secret, so anyone could read the stored value")
    return spec


def _stored_value(value: _Value, submitted: Sequence[_Value], stored: Sequence[_Value]) -> Any:
    matches = [each for each in stored if each.target == value.target]
    if not matches:
        # A rule that was renamed, or had one selector edited, has left a stored rule without a successor.
        targets = {each.target for each in submitted}
        matches = [each for each in stored if each.target not in targets and _one_edit_apart(each.target, value.target)]
    if not matches:
        raise _refusal(value, "no stored rule of this placement matches this one")
    if len({_canonical(each.leaf.value) for each in matches}) == 1:
        return matches[0].leaf.value
    # Several rules write this field for the same target. Their other contents may tell them apart, and those that
    # look the same keep their order as long as they are all still there.
    looks: list[Callable[[_Value], object]] = [
        lambda each: (each.target, each.masked_rule, each.masked_override),
        lambda each: (each.target, each.masked_rule),
    ]
    for look in looks:
        before, after = ([each for each in side if look(each) == look(value)] for side in (stored, submitted))
        if len(before) == len(after):
            return next(old.leaf.value for old, new in zip(before, after, strict=True) if new is value)
    raise _refusal(value, f"{len(matches)} stored rules with different values match this one")


def _one_edit_apart(first: _Target, second: _Target) -> bool:
    return sum(old != new for old, new in zip(first, second, strict=True)) == 1


def _refusal(value: _Value, cause: str) -> InputError:
    field = value.leaf.pointer[:200]
    return InputError(f"{value.where}: {field} is {MASK}, which stands for a stored value, but {cause}. {_REMEDY}")


def _by_pointer(spec: PlacementSpec) -> defaultdict[str, list[_Value]]:
    found = defaultdict(list)
    for position, (override, masked) in enumerate(zip(spec.overrides, mask_spec(spec).overrides, strict=True)):
        objects = b"".join(sorted(_canonical(selector.to_json()) for selector in override.resource_selectors))
        masked_override = _canonical(masked.to_json())
        for index, (rule, shown) in enumerate(zip(override.override_rules, masked.override_rules, strict=True)):
            terms = rule.cluster_selector.cluster_selector_terms if rule.cluster_selector else []
            target = _Target(override.name, objects, b"".join(sorted(_canonical(term.to_json()) for term in terms)))
            where, masked_rule = f"overrides[{position}].overrideRules[{index}]", _canonical(shown.to_json())
            for leaf in _leaves(rule):
                hidden = hides(override, leaf.pointer)
                found[leaf.pointer].append(_Value(leaf, where, hidden, target, masked_rule, masked_override))
    return found


def _leaves(rule: OverrideRule) -> Iterator[_Leaf]:
    """The values that are masked one by one: all but mappings and nulls."""

    def walk(pointer: str, value: Any, write: Callable[[Any], None]) -> Iterator[_Leaf]:
        if isinstance(value, dict):
            for key, item in list(value.items()):
                escaped = key.replace("~", "~0").replace("/", "~1")
                yield from walk(f"{pointer}/{escaped}", item, partial(value.__setitem__, key))
        elif value is not None:
            yield _Leaf(pointer, value, write)

    yield from walk("", rule.merge_patch, partial(setattr, rule, "merge_patch"))
    for patch in rule.json_patch_overrides:
        yield from walk(patch.path, patch.value, partial(setattr, patch, "value"))


def _canonical(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
