"""The generated reference is current, and its schema agrees with the models."""

import json
import re

import jsonschema_rs
import pytest
import yaml
from pydantic import ValidationError

from fleet_sources.manifests.prepare import PlacementDocument, placement_document
from tools.placement_reference import DOCS, generated_files


@pytest.fixture(scope="module")
def schema():
    return jsonschema_rs.validator_for(json.loads((DOCS / "placement.schema.json").read_text()))


def test_the_page_and_the_schema_are_those_of_todays_models():
    for path, content in generated_files().items():
        assert path.read_text() == content, f"{path.name} is out of date; run make reference"


def test_the_schema_accepts_every_placement_in_the_examples_and_the_docs(schema):
    texts = [path.read_text() for path in DOCS.parent.glob("examples/**/placement.yaml")]
    for page in DOCS.glob("*.md"):
        texts += re.findall(r"^```yaml\n(apiVersion: fleethub/v1\n.*?)^```", page.read_text(), re.M | re.S)
    placements = [each for text in texts for each in yaml.safe_load_all(text) if each["kind"] == "Placement"]
    assert len(placements) > 10
    for placement in placements:
        PlacementDocument.model_validate(placement)
        schema.validate(placement)


def requiring_nodes(count):
    term = {"propertySelector": {"matchExpressions": [{"name": "nodes", "operator": "Ge", "values": [count]}]}}
    affinity = {"requiredDuringSchedulingIgnoredDuringExecution": {"clusterSelectorTerms": [term]}}
    return {"policy": {"affinity": {"clusterAffinity": affinity}}}


@pytest.mark.parametrize("spec", [None, {"policy": {"tolerations": None}}, requiring_nodes(3), requiring_nodes("3")])
def test_the_schema_accepts_empty_fields_and_unquoted_quantities_as_the_hub_does(schema, spec):
    PlacementDocument.model_validate(placement_document("shop", spec))
    schema.validate(placement_document("shop", spec))


@pytest.mark.parametrize(
    "spec",
    [
        {"polcy": {}},
        {"policy": {"placementType": "PickSome"}},
        {"revisionHistoryLimit": 0},
        {"strategy": {"stages": [{"name": None}]}},
    ],
)
def test_the_schema_refuses_a_mistake_that_the_hub_refuses(schema, spec):
    with pytest.raises(ValidationError):
        PlacementDocument.model_validate(placement_document("shop", spec))
    assert not schema.is_valid(placement_document("shop", spec))
