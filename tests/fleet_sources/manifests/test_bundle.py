"""A Placement among manifests, and the public way to read both."""

import subprocess
import sys

import pytest

import fleet_api
from fleet_sources.bundle import assemble
from fleet_sources.manifests.documents import read_stream

CONFIG = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n---\n"
PLACEMENT = "apiVersion: fleethub/v1\nkind: Placement\nmetadata: {name: shop}\nspec: {defaultNamespace: shop}\n---\n"


def bundle(text, **options):
    return assemble(read_stream(text.encode(), "in"), **options)


def test_without_a_placement_there_is_no_name_or_spec():
    read = bundle(CONFIG + "apiVersion: cluster.open-cluster-management.io/v1\nkind: Placement\nmetadata: {name: a}")
    assert (read.name, read.spec, len(read.manifests)) == (None, None, 2)


@pytest.mark.parametrize(("given", "expected"), [(None, "shop"), ("other", "other")])
def test_the_given_namespace_wins_over_the_placements(given, expected):
    read = bundle(CONFIG + PLACEMENT, name="ignored", default_namespace=given)
    assert (read.name, read.spec.default_namespace) == ("shop", expected)
    assert [manifest["metadata"]["namespace"] for manifest in read.manifests] == [expected]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLACEMENT * 2, "in:10: a second Placement; the first is at in:5"),
        (PLACEMENT.replace("defaultNamespace", "polcy"), "spec: unknown field 'polcy'; did you mean 'policy'"),
        (PLACEMENT.replace("spec", "policy"), "unknown field 'policy'"),
        (PLACEMENT.replace("fleethub/v1", "fleethub.io/v1"), "apiVersion: Input should be 'fleethub/v1'"),
        (PLACEMENT.replace("fleethub/v1", "v1"), "apiVersion: Input should be 'fleethub/v1'"),
        (PLACEMENT.replace("Placement", "placement"), "kind: Input should be 'Placement'"),
        (PLACEMENT.replace("name: shop", "name: Shop"), "metadata.name: a name has lower-case"),
    ],
)
def test_a_mistaken_placement_is_refused_and_never_taken_for_a_manifest(text, message):
    with pytest.raises(fleet_api.InputError, match=message):
        bundle(CONFIG + text)


def test_a_placement_alone_is_an_empty_input():
    with pytest.raises(fleet_api.InputError, match="never prunes"):
        bundle(PLACEMENT)


def test_an_empty_file_among_others_is_pointed_out(tmp_path):
    (tmp_path / "a.yaml").write_text(CONFIG)
    (tmp_path / "placement.yaml").touch()
    assert fleet_api.read_bundle(tmp_path).notes == [f"{tmp_path / 'placement.yaml'} has no objects."]


def test_every_shared_set_is_read_whole(shared):
    sets = sorted((shared / "manifests").iterdir())
    bundles = {path.name: fleet_api.read_bundle(path, recursive=True) for path in sets}
    assert len(bundles["kube-prometheus"].manifests) == 131
    assert [name for name, read in bundles.items() if read.skipped or read.notes] == []


def test_the_public_names_exist_and_load_only_when_used(tmp_path):
    assert all(getattr(fleet_api, name).__name__ == name for name in fleet_api.__all__)
    (tmp_path / "a.yaml").write_text(CONFIG)
    script = """if True:
        import sys, fleet_api
        assert "pydantic" not in sys.modules
        assert fleet_api.read_bundle(sys.argv[1]).manifests
        assert not {"httpx", "fleet_sources.kubefleet.convert"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
