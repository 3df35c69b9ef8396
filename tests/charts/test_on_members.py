"""Charts on real members, with the real Helm beside them."""

import base64
import json
import os
from pathlib import Path

import pytest
import yaml

import fleet_api
from fleet_api.models.members import TokenRequest
from fleet_sources.charts.chart_files import pack
from fleet_sources.charts.fetching import fetch_chart
from fleet_sources.files import Files
from fleet_sources.manifests.prepare import placement_document
from tests.charts.comparison import ALL_AT_ONCE, compare_with_helm, helm
from tests.charts.writing import config_map
from tests.support.command_line import CommandLine
from tests.support.names import unique
from tests.support.waiting import eventually

STORE = Path(__file__).parent / "store"


@pytest.fixture
def cli(fleet):
    return CommandLine(fleet)


@pytest.fixture
def members(clusters):
    return dict(zip(("east", "west"), clusters(2), strict=True))


@pytest.fixture
def store_archive(tmp_path):
    """Helm itself installs no folder whose dependencies have yet to be built."""
    (archive := tmp_path / "store.tgz").write_bytes(pack(fetch_chart(Files(), "", str(STORE), None, None)))
    return archive


def place(cli, name, chart=STORE, *flags, status=0, env=None, **values):
    source = {"chart": str(chart), "namespace": name, "createNamespace": not env, "values": values}
    placement = placement_document(name, {"sources": [{"helm": source}], **ALL_AT_ONCE})
    return cli("apply", "-f", "-", *(flags or ("--wait", "available")), input=[placement], status=status, env=env)


def password(cluster, name):
    return base64.b64decode(cluster.get("Secret", name, name)["data"]["password"]).decode()


@pytest.mark.long
def test_members_get_what_helm_installs_and_upgrades_on_a_third_cluster(fleet, members, clusters, store_archive):
    steps = [
        {"east": {"cluster": "east", "extras": {"size": None}}, "west": {"replicas": 2, "cache": {"enabled": False}}},
        {"east": {"cluster": "east", "report": False, "image": "store:2"}, "west": {"replicas": 3, "limit": 5}},
    ]
    assert compare_with_helm(fleet, members, clusters(3)[2], store_archive, unique("store"), steps) == 40


@pytest.mark.skipif("FLEETHUB_COMPARE" not in os.environ, reason="FLEETHUB_COMPARE names no file; see CONTRIBUTING.md")
def test_any_chart_gives_what_helm_installs(fleet, members, clusters):
    case = yaml.safe_load(Path(os.environ["FLEETHUB_COMPARE"]).read_text())
    compared = compare_with_helm(fleet, members, clusters(3)[2], case["chart"], case["name"], case["steps"])
    print(f"{compared} objects compared")
    assert compared


def test_each_member_keeps_its_own_password_over_upgrades_a_rollback_and_a_restart(fleet, cli, members):
    name = unique("store")
    place(cli, name)
    first = [password(cluster, name) for cluster in members.values()]
    assert len(set(first)) == 2

    for replicas in (2, 3):
        place(cli, name, replicas=replicas)
    cli("rollback", name, "--wait", "available")
    assert members["east"].get("Deployment", name, name)["spec"]["replicas"] == 2
    for process in fleet.processes:
        process.restart()
    fleet.wait_ready()
    place(cli, name, replicas=4)

    assert [password(cluster, name) for cluster in members.values()] == first
    shown = (
        cli("render", name, "--member", "east").output
        + cli("diff", name, "--helm", STORE, "-n", name, "--server", status=1).output
    )
    assert not any(each in shown or base64.b64encode(each.encode()).decode() in shown for each in first)


def test_only_a_member_with_an_api_gets_the_templates_that_need_it(cli, members, write_chart):
    name, group = unique("alarms"), f"{unique('g')}.example.com"
    template = f'{{{{ if .Capabilities.APIVersions.Has "{group}/v1/Alarm" }}}}{config_map("alarm")}{{{{ end }}}}'
    chart = write_chart({"always": config_map("always"), "alarm": template})
    crd = yaml.safe_load(
        (STORE / "crds/shelves.yaml").read_text().replace("store.example.com", group).replace("Shelf", "Alarm")
    )
    members["east"].create(crd)
    members["east"].list(f"{group}/v1/Alarm")

    place(cli, name, chart)

    assert [bool(cluster.get("ConfigMap", "alarm", name)) for cluster in members.values()] == [True, False]
    members["east"].delete(crd)


def test_a_live_release_is_taken_over_with_its_pods_and_passwords(fleet, cli, members, store_archive, tmp_path):
    name, east = unique("store"), members["east"]
    files = fetch_chart(Files(), "", str(STORE), None, None)
    key = b"apiVersion: v1\nkind: Secret\nmetadata: {name: key}\ndata: {key: {{ randAlphaNum 12 | b64enc }}}"
    store_archive.write_bytes(pack(files | {"templates/key.yaml": key}))
    helm("install", name, store_archive, "-n", name, "--create-namespace", cluster=east, values={"replicas": 2})

    def untouched():
        pods = sorted(each["metadata"]["uid"] for each in east.list("Pod", name, "app=web"))
        seed = east.get("Job", f"{name}-seed", name)["metadata"]["uid"]
        return pods, seed, password(east, name), east.get("Secret", "key", name)["data"]

    eventually(lambda: len(untouched()[0]) == 2)
    before = untouched()
    converted = cli("convert", "--helm-release", name, "-n", name, "--kubeconfig", east.kubeconfig)
    placement = yaml.safe_load(converted.stdout)
    source = placement["spec"]["sources"][0]["helm"]
    assert source == {
        "chart": "store",
        "version": "1.0.0",
        "releaseName": name,
        "namespace": name,
        "values": {"replicas": 2},
    }
    source |= {"chart": str(store_archive), "values": {"replicas": 2, "report": False}}
    arguments = "-f", "-", "--member", "east"
    dropped = f"which are pruned: ConfigMap {name}/{name}-report."

    assert dropped in " ".join(cli("diff", *arguments, input=[placement], status=1).stderr.split())
    cli("apply", *arguments, "--wait", "available", input=[placement])

    assert untouched() == before
    assert east.get("ConfigMap", name, name)["data"]["release"] == "Helm 2 true"
    [event] = fleet.client.events(placement=name, type="HelmReleaseTakenOver")
    assert dropped in event.message and f"-l owner=helm,name={name}" in event.message
    assert not east.get("ConfigMap", f"{name}-report", name)


def test_a_release_record_that_cannot_be_read_is_named(cli, members, write_chart):
    name = members["east"].namespace()
    labels = {"owner": "helm", "name": name, "status": "deployed", "version": "1"}
    metadata = {"name": "record", "namespace": name, "labels": labels}
    members["east"].create({"apiVersion": "v1", "kind": "Secret", "type": "helm.sh/release.v1", "metadata": metadata})
    failed = place(cli, name, write_chart({"map": config_map("map")}), status=1)
    assert "the Secret record, cannot be read" in " ".join(failed.output.split())


def test_a_lookup_stays_within_the_limits_of_whoever_submitted_it(fleet, cli, members, write_chart):
    name = unique("team")
    for cluster in members.values():
        cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    request = TokenRequest(name=name, role="deployer", scope={"namespaces": [name]})
    env = {"FLEETHUB_TOKEN": fleet.client.create_token(request).token}
    # Only on a member does the first lookup find something, so the trial does not reach the second.
    peek = '{{ if lookup "v1" "ServiceAccount" .Release.Namespace "default" }}'
    peek += '{{ lookup "v1" "Secret" .Values.at "" | len }}{{ end }}'
    chart = write_chart({"peek": config_map("peek", peek)})
    eventually(lambda: all(cluster.get("ServiceAccount", "default", name) for cluster in members.values()))
    mark = members["east"].audit_mark()

    refused = place(cli, name, chart, env=env, status=1, at="kube-system")

    assert "limited to the namespaces" in refused.output
    assert not [
        each
        for each in members["east"].requests(since=mark)
        if (each.resource, each.namespace) == ("secrets", "kube-system")
    ]
    place(cli, name, chart, env=env, at=name)
    assert members["east"].get("ConfigMap", "peek", name)["data"]["value"] != ""


def test_the_python_client_and_plain_http_take_charts(fleet, members, tmp_path, write_chart):
    name, chart = unique("http"), write_chart({"map": config_map("{{ .Release.Name }}", "{{ .Values.where }}")})
    (tmp_path / "values.yaml").write_text("where: python on ${MEMBER-CLUSTER-NAME}")
    source = {"chart": os.path.relpath(chart, tmp_path), "valuesFiles": ["values.yaml"]}
    (tmp_path / "placement.yaml").write_text(json.dumps(placement_document(name, {"sources": [{"helm": source}]})))

    def value():
        return (members["west"].get("ConfigMap", name, "default") or {}).get("data", {}).get("value")

    bundle = fleet_api.read_bundle(tmp_path / "placement.yaml")
    fleet.client.apply(name, bundle.manifests, bundle.spec, charts=bundle.charts)
    eventually(lambda: value() == "python on west")

    helm("package", chart, "--destination", tmp_path)
    body = {"spec": {"sources": [{"helm": {"chart": "mine", "values": {"where": "http"}}}]}}
    body["charts"] = {"mine": base64.b64encode((tmp_path / "demo-1.0.0.tgz").read_bytes()).decode()}
    fleet.client._transport.request("PUT", f"/placements/{name}", body)
    eventually(lambda: value() == "http")


def test_other_placements_go_on_while_a_chart_loops_for_one_member(fleet, cli, members, write_chart):
    name, other = unique("loops"), unique("other")
    # Only a member's own render finds the Namespace, so the trial passes.
    found = 'and .Values.loop (eq .Values.on "east") (lookup "v1" "Namespace" "" "default")'
    loop = "{{ range until 9999 }}" * 3 + "{{ end }}" * 3
    chart = write_chart({"map": f"{{{{ if {found} }}}}{loop}{{{{ end }}}}{config_map('map')}"})

    place(cli, name, chart, "--yes", loop=True, on="${MEMBER-CLUSTER-NAME}")
    place(cli, other, chart, on="neither")

    def states():
        return {each.cluster_name: (each.state, each.message) for each in fleet.client.bindings(name)}

    eventually(lambda: (states()["east"][0], states()["west"][0]) == ("Failed", "Available"), timeout=120)
    assert "cap of 5 s" in states()["east"][1]
