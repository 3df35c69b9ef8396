"""A helm source's values: merging them for one member, masking them, and putting masked ones back."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce

from pydantic import JsonValue

from fleet_api.errors import InputError
from fleet_api.masking import MASK, mask_values
from fleet_api.spec.sources import HelmSource, HelmValues, MemberValues, merge_values
from hub.decisions.revisions.variables import expand


def values_for(source: HelmSource, member: str, labels: Mapping[str, str]) -> tuple[HelmValues, list[str]]:
    """One member's merged values and its `--set` settings. Raises PatchError for a variable that has no value."""
    layers = (each.values for each in source.member_values if each.applies_to(labels))
    return expand(reduce(merge_values, layers, source.values), member, labels), expand(source.settings, member, labels)


def mask_source(source: HelmSource) -> HelmSource:
    member_values = [each.model_copy(update={"values": mask_values(each.values)}) for each in source.member_values]
    settings = [_masked_setting(each) for each in source.settings]
    return source.model_copy(
        update={"values": mask_values(source.values), "member_values": member_values, "settings": settings}
    )


def _masked_setting(setting: str) -> str:
    key, equals, _ = setting.partition("=")
    return f"{key}={MASK}" if equals else MASK


def unmask_source(source: HelmSource, stored: HelmSource | None) -> HelmSource:
    """Each mask takes the stored value of the same key, for the same members. Raises InputError if that is in doubt."""
    stored, where = stored or HelmSource(chart=source.chart), f"the release {source.release_name}"

    def for_members(entry: MemberValues) -> MemberValues:
        same, candidates = (
            [each for each in side.member_values if each.cluster_selector == entry.cluster_selector]
            for side in (source, stored)
        )
        # Entries with one selector keep their order, as long as they are all still there.
        before = next((old for new, old in zip(same, candidates, strict=False) if new is entry), MemberValues())
        values = _unmasked(
            entry.values, before.values if len(same) == len(candidates) else {}, f"{where}: memberValues"
        )
        for other in stored.member_values:
            if _may_have_been(entry, other, before, source) and _gives_other_values(entry.values, other.values, values):
                raise _in_doubt(f"{where}: a value of memberValues")
        return entry.model_copy(update={"values": values})

    return source.model_copy(
        update={
            "values": _unmasked(source.values, stored.values, f"{where}: values"),
            "member_values": [for_members(each) for each in source.member_values],
            "settings": _unmasked_settings(source.settings, stored.settings),
        }
    )


def _may_have_been(entry: MemberValues, other: MemberValues, before: MemberValues, source: HelmSource) -> bool:
    """Whether the entry may be the stored `other`, edited to have the selector of `before`."""
    if other.cluster_selector == entry.cluster_selector:
        return False
    if entry.name and (entry.name == other.name) != (entry.name == before.name):
        return entry.name == other.name
    return all(each.cluster_selector != other.cluster_selector for each in source.member_values)


def _gives_other_values(masked: HelmValues, stored: HelmValues, values: JsonValue) -> bool:
    try:
        return _unmasked(masked, stored, "") != values
    except InputError:
        return False


def _unmasked_settings(submitted: list[str], stored: list[str]) -> list[str]:
    left = list(stored)
    settings = []
    for setting in submitted:
        if match := next((each for each in left if _masked_setting(each) == setting), None):
            alike = [each for each in stored if _masked_setting(each) == setting]
            if len(set(alike)) > 1 and submitted.count(setting) != len(alike):
                raise _in_doubt(f"set {setting.partition('=')[0]}")
            left.remove(match)
        elif setting.endswith(MASK):
            raise _no_stored_value(f"set {setting.partition('=')[0]}")
        settings.append(match or setting)
    return settings


def _unmasked(value: JsonValue, stored: JsonValue, where: str) -> JsonValue:
    if isinstance(value, dict):
        by_key = stored if isinstance(stored, dict) else {}
        return {key: _unmasked(item, by_key.get(key), f"{where}.{key}") for key, item in value.items()}
    if value == MASK and (stored is None or isinstance(stored, dict)):
        raise _no_stored_value(where)
    return stored if value == MASK else value


def _no_stored_value(where: str) -> InputError:
    return _refusal(where, "none is stored for it")


def _in_doubt(where: str) -> InputError:
    return _refusal(where, "several that differ could be meant")


def _refusal(where: str, cause: str) -> InputError:
    return InputError(
        f"{where[:300]} is {MASK}, which stands for a stored value, but {cause}. Give the real value; "
        "fleethub status NAME -o json --show-secrets (showSecrets=true) shows the stored ones."
    )
