"""A JSON request's spec is held to the same rules as its manifests."""

import orjson
import pytest

from fleet_api.errors import InputError
from hub.features.placements.submission import read_submission

REQUEST = """{
  "spec": {"overrides": [{"resourceSelectors": [{}], "overrideRules": [{"mergePatch": {"a": %s}}]}]},
  "manifests": [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}]
}"""


@pytest.mark.parametrize(
    ("value", "cause"), [("NaN", "NaN"), ('"\\ud800"', "surrogate"), ("[" * 400 + "]" * 400, "levels")], ids=range(3)
)
def test_an_override_value_that_cannot_be_stored_is_refused(value, cause):
    with pytest.raises(InputError, match=f"^spec: .*{cause}"):
        read_submission("a", (REQUEST % value).encode())


@pytest.mark.parametrize(("value", "stored"), [(str(10**30), "1e"), ("[" * 190 + "]" * 190, "[" * 190)], ids=range(2))
def test_one_at_the_edge_can_be_stored(value, stored):
    assert f'"a":{stored}' in orjson.dumps(read_submission("a", (REQUEST % value).encode()).spec.to_json()).decode()
