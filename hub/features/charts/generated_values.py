"""Keeping a member's generated values, such as passwords, when its charts are rendered again.

A field is generated if it differs between two runs of Helm with the same inputs. It gets its earlier value back, unless
it also depends on an input that has changed, in which case that value would be stale.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fleet_api.base import Manifest
from fleet_api.errors import InputError
from fleet_api.field_diff import differences
from fleet_api.identity import Identity
from fleet_api.wording import some
from fleet_sources.charts.helm_numbers import whole_numbers
from hub.decisions.revisions.generated import GeneratedField, by_key, generated_fields, value_at, with_earlier_values
from hub.features.charts.lookups import Lookups
from hub.features.charts.revision import ChartOutput, ChartRevision, HelmInputs


@dataclass(frozen=True)
class EarlierRender:
    """What a member has had of the releases, whose generated values have to stay."""

    manifests: Sequence[Manifest]
    inputs: HelmInputs | None = None
    """The inputs from which these very charts produced it. None if they are not known, as after a takeover."""
    from_helm: bool = False
    may_be_replaced: bool = False
    """Whether it is of an earlier revision. New values are then as right as they are in `helm upgrade`."""


def render_keeping_generated(
    revision: ChartRevision, inputs: HelmInputs, lookups: Lookups, earlier: EarlierRender | None
) -> tuple[ChartOutput, bool]:
    """Returns the render, and whether the chart generates values. Raises InputError or NoAnswerError."""
    output = revision.run(inputs, lookups)
    if earlier is None or output.manifests == earlier.manifests:
        return output, False
    if earlier.from_helm:
        _refuse_changed_numbers(revision, inputs, lookups, output.manifests, earlier.manifests)
    output, generates = _with_generated_values(revision, inputs, lookups, earlier, output)
    if checksums := _checksums_from_install(revision, inputs, lookups, earlier, output.manifests):
        return output._replace(manifests=with_earlier_values(output.manifests, checksums)), True
    return output, generates


def _with_generated_values(
    revision: ChartRevision, inputs: HelmInputs, lookups: Lookups, earlier: EarlierRender, output: ChartOutput
) -> tuple[ChartOutput, bool]:
    again = revision.run(inputs, lookups).manifests
    if again == output.manifests:
        return output, False
    fields = generated_fields(output.manifests, again, earlier.manifests)
    if fields and earlier.inputs != inputs and (mixed := _mixed(revision, inputs, lookups, earlier, fields)):
        if earlier.may_be_replaced:
            return output, True
        raise InputError(
            f"{mixed[0]} mixes a generated value with a label, value or capability that has changed, so it can be "
            "neither kept nor renewed alone. Set the generated value in the values, or have the chart keep it with "
            "lookup. On a member that has the placement, a new revision renews all generated values."
        )
    manifests = with_earlier_values(output.manifests, fields)
    if earlier.inputs is None and _changes_configuration(manifests, earlier.manifests):
        # Such an annotation is often a checksum of both generated and changed values.
        manifests = with_earlier_values(output.manifests, (each for each in fields if not each.restarts_pods))
    return output._replace(manifests=manifests), True


def _checksums_from_install(
    revision: ChartRevision, inputs: HelmInputs, lookups: Lookups, earlier: EarlierRender, manifests: Sequence[Manifest]
) -> list[GeneratedField]:
    """Returns the pod annotations that differ only because they were generated before a lookup had anything to find.

    Many charts hash their Secret's template. At an install, that hashes a second random password, which is never used.
    """
    has_found = any(reply.status == 200 for reply in lookups.used.values())
    differing = generated_fields(manifests, earlier.manifests, earlier.manifests) if has_found else []
    paths = {each.path for each in differing if each.restarts_pods}
    if not paths or _changes_configuration(manifests, earlier.manifests):
        return []
    install, empty = _as_install(inputs), lookups.of_empty_cluster()
    try:
        first, second = (revision.run(install, empty).manifests for _ in range(2))
    except InputError:
        return []
    fields = [each for each in generated_fields(first, second, earlier.manifests) if each.path in paths]
    before = replace(earlier, inputs=earlier.inputs and _as_install(earlier.inputs))
    mixed = _mixed(revision, install, empty, before, fields) if fields and before.inputs != install else ()
    return [each for each in fields if each not in mixed]


def _as_install(inputs: HelmInputs) -> HelmInputs:
    return inputs._replace(releases=[replace(each, revision=1) for each in inputs.releases])


def _mixed(
    revision: ChartRevision,
    inputs: HelmInputs,
    lookups: Lookups,
    earlier: EarlierRender,
    fields: Sequence[GeneratedField],
) -> Sequence[GeneratedField]:
    """Returns the generated fields that depend on a changed input too: they differ even with constant generators."""
    try:
        new = by_key(revision.run(inputs, lookups, fixed=True).manifests)
        if earlier.inputs is None:
            return [each for each in fields if each.lacks_fixed_part(value_at(new, each.path))]
        old = by_key(revision.run(earlier.inputs, lookups, fixed=True).manifests)
    except InputError:
        return fields if earlier.inputs else [each for each in fields if each.lacks_fixed_part(each.first)]
    return [each for each in fields if (value := value_at(new, each.path)) is None or value != value_at(old, each.path)]


def _changes_configuration(manifests: Sequence[Manifest], before: Sequence[Manifest]) -> bool:
    data = {Identity.of(each): each.get("data") for each in before}
    configuration = (each for each in manifests if each["kind"] in ("ConfigMap", "Secret"))
    return any(data.get(Identity.of(each), each.get("data")) != each.get("data") for each in configuration)


def _refuse_changed_numbers(
    revision: ChartRevision,
    inputs: HelmInputs,
    lookups: Lookups,
    manifests: Sequence[Manifest],
    released: Sequence[Manifest],
) -> None:
    """Raises InputError if a field of the release would change only because a number is now a float."""
    keys, as_integers = list[str](), []
    for release in inputs.releases:
        already_set = {setting.rpartition("=")[0] for setting in release.settings}
        numbers = {key: number for key, number in whole_numbers(release.values) if key not in already_set}
        keys += numbers
        settings = [*(f"{key}={number}" for key, number in numbers.items()), *release.settings]
        as_integers.append(replace(release, settings=settings))
    if not keys:
        return
    try:
        other = by_key(revision.run(inputs._replace(releases=as_integers), lookups).manifests)
    except InputError:
        return
    ours, helms = by_key(manifests), by_key(released)
    for key in sorted(helms.keys() & other.keys()):
        changed = {each.path for each in differences(helms[key], ours.get(key))}
        if only_here := changed and changed - {each.path for each in differences(helms[key], other[key])}:
            where = f"{min(only_here)} of {Identity.parse(key)}".removeprefix(" of ")
            raise InputError(
                f"{where} would change, because Helm was given a number with --set, and this chart treats one from "
                f"the values as a float. Move it to the source's set. It is among these: {some(keys, 20)}."
            )
