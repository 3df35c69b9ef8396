"""Judging a tree's dry runs together, because a member tries each placement without those that it depends on."""

from collections.abc import Iterator, Mapping

from fleet_api.models.operations import Diff, DryRunFailure, ObjectChange
from fleet_api.reasons import Reason


def excuse_dependencies(diffs: Mapping[str, Diff], depends_on: Mapping[str, list[str]]) -> None:
    """Count an object as not checked if its CRD or Namespace comes with a placement that is rolled out before it."""
    for name, diff in diffs.items():
        earlier = [diffs[each] for each in _dependencies(name, depends_on) if each in diffs]
        for run in (each for each in diff.dry_runs or () if each.failures):
            brought = list(_brought_to(run.cluster_name, earlier))
            remaining = [each for each in run.failures if not any(_provides(change, each) for change in brought)]
            run.unchecked_count += len(run.failures) - len(remaining)
            run.failures = remaining


def _dependencies(name: str, depends_on: Mapping[str, list[str]]) -> set[str]:
    """The placements that this one waits for, directly or through others."""
    found, pending = set[str](), list(depends_on.get(name, ()))
    while pending:
        if (each := pending.pop()) not in found:
            found.add(each)
            pending += depends_on.get(each, ())
    return found


def _brought_to(member: str, diffs: list[Diff]) -> Iterator[ObjectChange]:
    groups = (group for diff in diffs for group in diff.groups if member in group.members)
    changes = (change for group in groups for change in group.changes if change.action in ("Create", "Change"))
    return (change for change in changes if change.kind in ("Namespace", "CustomResourceDefinition"))


def _provides(change: ObjectChange, failure: DryRunFailure) -> bool:
    if change.kind == "Namespace":
        return failure.reason == Reason.NAMESPACE_MISSING and failure.namespace == change.name
    if failure.reason not in (Reason.KIND_NOT_SERVED, Reason.INVALID_MANIFEST):
        return False
    plural, _, group = change.name.partition(".")
    match change.manifest:
        case {"spec": {"names": {"kind": kind}, "versions": list(versions)}}:
            served = [each.get("name") for each in versions if isinstance(each, dict) and each.get("served")]
            return (group, kind) == (failure.group, failure.kind) and failure.version in served
    # A changed CRD is known only by its name. A plural starts as its kind does, but for the last letter.
    changes_spec = change.action == "Create" or any(each.path.startswith("/spec/") for each in change.fields)
    return changes_spec and group == failure.group and plural.startswith(failure.kind.lower()[:-1])
