"""Which annotations keep an object on its member."""

import pytest

from fleet_api.identity import Identity
from fleet_api.pruning import forbids_pruning, why_kept
from fleet_sources.bundle import assemble
from fleet_sources.manifests.documents import Document

POLICY = "helm.sh/resource-policy"


@pytest.mark.parametrize(
    ("annotations", "kept"),
    [
        ({}, False),
        ({POLICY: "keep"}, True),
        ({POLICY: " Keep "}, True),
        ({POLICY: "delete"}, False),
        ({POLICY: "keep", "fleethub/prune": "true"}, False),
        ({POLICY: "delete", "fleethub/prune": "ture"}, True),
        ({"argocd.argoproj.io/sync-options": "Replace=true,\n Prune=False"}, True),
        ({"argocd.argoproj.io/sync-options": "PruneLast=false,Prune=true"}, False),
        ({"argocd.argoproj.io/sync-options": "Delete=false", "fleethub/prune": "true"}, False),
        ({"kustomize.toolkit.fluxcd.io/prune": "Disabled"}, True),
        ({"kustomize.toolkit.fluxcd.io/prune": "enabled"}, False),
    ],
)
def test_another_tools_mark_forbids_pruning_unless_our_own_annotation_allows_it(annotations, kept):
    assert forbids_pruning({"annotations": annotations}) == kept
    assert bool(why_kept(Identity("", "ConfigMap", "shop", "a"), {"annotations": annotations}, adopted=False)) == kept


def test_reading_a_manifest_with_helms_keep_leaves_it_as_the_release_stored_it():
    metadata = {"name": "a", "namespace": "shop", "annotations": {POLICY: "keep"}}
    manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
    assert assemble([Document(manifest, "a.yaml", 1)]).manifests == [manifest]
