"""Selectors mean what they mean in Kubernetes."""

import pytest

from fleet_api.errors import InputError
from fleet_api.spec.selectors import LabelSelector, ResourceSelector

LABELS = {"env": "prod", "region": "eu", "gpu": ""}
MATCHING = ["", "env=prod", "env == prod, gpu", "tier!=edge", "region in (eu, us),!spot", "tier notin (a)", "gpu="]
OTHERS = ["env!=prod", "env=prod,spot", "region notin (eu,us)", "!gpu", "tier in (a)"]


@pytest.mark.parametrize("text", MATCHING + OTHERS)
def test_kubectls_selector_syntax_is_read_and_printed(text):
    selector = LabelSelector.parse(text)
    assert selector.matches(LABELS) == (text in MATCHING)
    assert LabelSelector.parse(str(selector)) == selector


@pytest.mark.parametrize("text", ["=prod", "env=prod,", "!env=prod", "env in ()", "env in (a", "env=" + "a" * 300])
def test_a_malformed_selector_is_refused(text):
    with pytest.raises(InputError):
        LabelSelector.parse(text)


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ({}, True),
        ({"group": "apps", "version": "v1", "kind": "Deployment", "namespace": "shop", "name": "web"}, True),
        ({"group": ""}, False),
        ({"kind": "Deployment", "name": "api"}, False),
        ({"labelSelector": {"matchLabels": {"env": "prod"}}}, True),
        ({"labelSelector": {"matchLabels": {"env": "test"}}}, False),
    ],
)
def test_every_given_field_of_a_resource_selector_must_match(selector, matches):
    metadata = {"name": "web", "namespace": "shop", "labels": LABELS}
    manifest = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata}
    assert ResourceSelector.model_validate(selector).matches(manifest) == matches
