import pytest

from fleet_api.field_diff import Allowance
from fleet_api.identity import Identity
from fleet_sources.manifests.diff_format import omission_of
from hub.decisions.revisions.compare import compare


def manifest(kind, name, annotations=None, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "annotations": annotations}, **fields}


def index(*manifests):
    return {Identity.of(each).key: each for each in manifests}


def test_changes_are_sorted_and_unchanged_objects_are_left_out():
    before = index(manifest("ConfigMap", "c"), manifest("ConfigMap", "b", data={"k": "1"}), manifest("Service", "same"))
    after = index(manifest("Service", "same"), manifest("ConfigMap", "b", data={"k": "2"}), manifest("ConfigMap", "a"))
    changes = compare(before, after)
    assert [(each.name, each.action) for each in changes] == [("a", "Create"), ("b", "Change"), ("c", "Prune")]
    assert [field.to_json() for field in changes[1].fields] == [{"path": "/data/k", "before": "1", "after": "2"}]


def test_a_new_api_version_is_a_change_to_the_same_object():
    old = manifest("HorizontalPodAutoscaler", "web", apiVersion="autoscaling/v1")
    (change,) = compare(index(old), index(old | {"apiVersion": "autoscaling/v2"}))
    assert (change.action, change.group, change.version) == ("Change", "autoscaling", "v2")


@pytest.mark.parametrize(
    ("old", "adopted", "action"),
    [
        (manifest("ConfigMap", "x"), True, "Release"),
        (manifest("ConfigMap", "x", {"fleethub/prune": "false"}), False, "Release"),
        (manifest("Namespace", "x"), False, "Release"),
        (manifest("Namespace", "x", {"fleethub/prune": "true"}), True, "Prune"),
    ],
)
def test_an_object_that_the_agent_would_keep_is_shown_as_released(old, adopted, action):
    (change,) = compare(index(old), {}, adopted=[Identity.of(old)] if adopted else ())
    assert change.action == action


def test_a_secrets_changed_keys_show_but_never_its_values():
    old = manifest("Secret", "db", data={"same": "hush0", "changed": "hush1", "gone": "hush2"})
    new = manifest("Secret", "db", {"copy": "hush3"}, data={"same": "hush0", "changed": "hush4" * 500})
    (change,) = compare(index(old), index(new))
    assert [field.path for field in change.fields] == ["/data/changed", "/data/gone", "/metadata/annotations"]
    for changes in ([change], compare({}, index(new)), compare(index(old), {})):
        assert "hush" not in changes[0].model_dump_json()


def test_every_field_is_listed_and_those_without_room_are_counted():
    old, new = (manifest("ConfigMap", "x", data={f"k{number}": value for number in range(130)}) for value in "ab")
    (change,) = compare(index(old), index(new))
    assert (len(change.fields), change.omitted_field_count) == (130, 0)
    change, created = compare(index(old), index(new, manifest("ConfigMap", "y")), allowance=Allowance(1000))
    assert len(change.fields) + change.omitted_field_count == 130 > len(change.fields) > 0
    assert omission_of(change).startswith(f"And {change.omitted_field_count} more fields")
    assert "content is not shown" in omission_of(created)
