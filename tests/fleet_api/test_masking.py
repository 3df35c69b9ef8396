import pytest

from fleet_api.field_diff import differences, presentable
from fleet_api.masking import MASK, mask_manifest


def secret(value):
    metadata = {"name": "db", "annotations": {"copy": value}}
    fields = {"type": "Opaque", "data": {"a/b": value}, "stringData": {"c": value}}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, **fields}


def test_a_secret_keeps_its_keys_and_loses_its_values():
    original = secret("hunter2")
    assert mask_manifest(original) == secret(MASK)
    assert original == secret("hunter2")


@pytest.mark.parametrize("other", [{"kind": "ConfigMap"}, {"apiVersion": "x.io/v1"}])
def test_other_kinds_are_shown(other):
    assert mask_manifest(secret("shown") | other) == secret("shown") | other


def test_a_difference_in_a_secret_names_the_key_and_hides_both_values():
    shown = [presentable(*each, secret=True) for each in differences(secret("hunter1"), secret("hunter2"))]
    assert [each.path for each in shown] == ["/data/a~1b", "/metadata/annotations/copy", "/stringData/c"]
    assert {value for each in shown for value in (each.before, each.after)} == {MASK}
