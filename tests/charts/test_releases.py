"""The life of a release on a real member: added, taken over from Helm, moved to another placement or another hub."""

import json

import pytest
import yaml

from fleet_api.context import write_private
from fleet_sources.charts.chart_files import read_folder
from fleet_sources.manifests.prepare import placement_document
from hub.features.charts.helm.chart import Chart
from hub.features.charts.helm.stub import NOT_FOUND
from hub.features.charts.helm.template import Cluster, Release, template
from tests.charts.comparison import helm
from tests.charts.writing import config_map, secret
from tests.support.command_line import CommandLine
from tests.support.fleet import Fleet
from tests.support.git import placement as placement_file
from tests.support.git import write_files
from tests.support.names import unique
from tests.support.waiting import eventually

EVENTS = ("pre-install", "post-install", "pre-upgrade", "pre-delete")
RANDOM = secret("key", "{{ randAlphaNum 20 }}")


@pytest.fixture
def cli(fleet):
    return CommandLine(fleet)


def annotated(template, annotation):
    return template.replace("  name:", f"  annotations: {{{annotation}}}\n  name:")


def hooks(prefix="{{ .Release.Name }}"):
    return "".join(annotated(config_map(f"{prefix}-{event}"), f"helm.sh/hook: {event}") for event in EVENTS)


def ran(cluster, namespace):
    """The hooks that have run since the last call."""
    found = [each for each in cluster.list("ConfigMap", namespace) if each["metadata"]["name"].endswith(EVENTS)]
    for each in found:
        cluster.delete("ConfigMap", each["metadata"]["name"], namespace)
    return sorted(each["metadata"]["name"] for each in found)


def names(cluster, namespace):
    return {each["metadata"]["name"] for each in cluster.list("ConfigMap", namespace)} - {"kube-root-ca.crt"}


def place(cli, name, namespace, releases, *, wait="available", status=0, spec=None, **source):
    sources = [{"helm": {"chart": str(chart), "releaseName": each, **source}} for each, chart in releases.items()]
    document = placement_document(name, {"defaultNamespace": namespace, "sources": sources, **(spec or {})})
    flags = ("--wait", wait, "--timeout", "30s") if wait else ()
    return cli("apply", "-f", "-", "--member", "east", *flags, input=[document], status=status)


def delete(fleet, cli, name):
    cli("delete", name)
    eventually(lambda: name not in [each.metadata.name for each in fleet.client.placements()])


def crd(group, generator):
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": "Cog", "plural": "cogs"}, "versions": [version]}
    metadata = {"name": f"cogs.{group}", "annotations": {"generator": generator}}
    kind = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return "# Source: generated/templates/crd.yaml\n" + yaml.safe_dump({**kind, "metadata": metadata, "spec": spec})


def test_an_added_chart_installs_while_the_others_upgrade_until_its_install_hook_has_passed(cli, cluster, write_chart):
    name = cluster.namespace()
    templates = {"hooks": hooks(), "map": config_map("{{ .Release.Name }}", "{{ .Release.IsInstall }}")}
    chart = write_chart(templates)
    pod = {"restartPolicy": "Never", "containers": [{"name": "a", "image": "fleethub.invalid/crash"}]}
    metadata = {"name": "seed", "annotations": {"helm.sh/hook": "pre-install", "helm.sh/hook-weight": "-1"}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata}
    job["spec"] = {"backoffLimit": 0, "template": {"spec": pod}}
    place(cli, name, name, {"one": chart})
    ran(cluster, name)

    place(cli, name, name, {"one": chart, "two": write_chart(templates | {"job": yaml.safe_dump(job)})}, status=1)
    place(cli, name, name, {"one": chart, "two": chart})

    assert ran(cluster, name) == ["one-pre-upgrade", "two-post-install", "two-pre-install"]
    assert [cluster.get("ConfigMap", each, name)["data"]["value"] for each in ("one", "two")] == ["false", "true"]
    place(cli, name, name, {"one": chart, "two": chart}, values={"n": 2})
    assert ran(cluster, name) == ["one-pre-upgrade", "two-pre-upgrade"]


@pytest.mark.parametrize("order", ["one after the other", "at once"])
def test_a_release_that_moves_to_another_placement_runs_no_hook(fleet, cli, cluster, write_chart, order):
    name = cluster.namespace()
    release = {"db": write_chart({"hooks": hooks(), "key": RANDOM})}
    place(cli, name, name, release)
    key, _ = cluster.get("Secret", "key", name), ran(cluster, name)

    place(cli, f"{name}-new", name, release, wait=order != "at once" and "available")
    delete(fleet, cli, name)
    eventually(lambda: fleet.client.placement(f"{name}-new").status.phase == "Available")

    assert (ran(cluster, name), cluster.get("Secret", "key", name)) == ([], key)
    delete(fleet, cli, f"{name}-new")
    assert (ran(cluster, name), cluster.get("Secret", "key", name)) == (["db-pre-delete"], None)


def test_plain_manifests_that_move_to_another_placement_run_no_install_or_delete_hook(fleet, cli, cluster):
    name = cluster.namespace()
    for placement in (name, f"{name}-new"):
        ran(cluster, name)
        flags = "-n", name, "--member", "east", "--wait", "available"
        cli("apply", placement, "-f", "-", *flags, input=hooks("db") + config_map("map"))
    delete(fleet, cli, name)
    assert (ran(cluster, name), names(cluster, name)) == ([], {"map"})


def test_a_password_that_moves_between_two_charts_of_a_tree_is_never_deleted(fleet, cli, cluster, tmp_path):
    namespace = cluster.namespace()
    live = '{{ $live := lookup "v1" "Secret" .Release.Namespace (print "key-" .Values.site) }}'
    password = "{{ if $live }}{{ b64dec $live.data.value }}{{ else }}{{ randAlphaNum 20 }}{{ end }}"
    key = annotated(secret("key-{{ .Values.site }}", password), "release: {{ .Release.Name }}")
    chart = config_map("{{ .Release.Name }}") + "{{ if .Values.key }}" + live + key + "{{ end }}"
    write_files(tmp_path, {"chart/Chart.yaml": {"apiVersion": "v2", "name": "it", "version": "1.0.0"}})
    write_files(tmp_path, {"chart/templates/all.yaml": chart})
    seen = []
    for holder in "abab":
        for each in "ab":
            values = {"site": "${MEMBER-CLUSTER-NAME}", "key": each == holder}
            source = {"helm": {"chart": "../chart", "namespace": namespace, "releaseName": each, "values": values}}
            own = placement_file(f"{namespace}-{each}", sources=[source], policy={"selector": "site=east"})
            write_files(tmp_path, {f"{each}/placement.yaml": own})
        cli("sync", str(tmp_path))
        for each in "ab":
            eventually(lambda it=each: fleet.client.placement(f"{namespace}-{it}").status.phase == "Available")
        found = cluster.get("Secret", "key-east", namespace)
        seen.append((found["metadata"]["annotations"]["release"], found["metadata"]["uid"], found["data"]))
    assert seen == [(holder, *seen[0][1:]) for holder in "abab"]
    for each in "ab":
        delete(fleet, cli, f"{namespace}-{each}")
    assert cluster.get("Secret", "key-east", namespace) is None, "it still counts as created by a placement"


def test_an_object_that_moves_by_an_edit_of_values_on_the_member_is_never_deleted(
    fleet, cli, cluster, write_chart, tmp_path
):
    namespace, east = cluster.namespace(), {"selector": "site=east"}

    def plain(name, **data):
        return {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": name, "namespace": namespace},
            "data": data,
        }

    chart = write_chart(
        {"all": config_map("own") + "{{ if .Values.wanted }}" + config_map("moves", "new") + "{{ end }}"}
    )
    source = {"chart": str(chart), "namespace": namespace, "valuesFrom": [{"kind": "ConfigMap", "name": "settings"}]}
    files = {f"old/{name}.yaml": plain(name) for name in (*"wxyz", "moves")}
    files["old/placement.yaml"] = placement_file(f"{namespace}-old", policy=east)
    files["new/placement.yaml"] = placement_file(f"{namespace}-new", policy=east, sources=[{"helm": source}])
    write_files(tmp_path, files)
    cluster.apply(plain("settings", **{"values.yaml": "wanted: false"}))
    cli("apply", "-f", str(tmp_path / "old"), "--wait", "available")
    cli("apply", "-f", str(tmp_path / "new"), "--wait", "available")
    uid = cluster.get("ConfigMap", "moves", namespace)["metadata"]["uid"]

    cluster.apply(plain("settings", **{"values.yaml": "wanted: true"}))
    (tmp_path / "old/moves.yaml").unlink()
    cli("apply", "-f", str(tmp_path / "old"))

    eventually(lambda: (cluster.get("ConfigMap", "moves", namespace) or {}).get("data") == {"value": "new"})
    assert cluster.get("ConfigMap", "moves", namespace)["metadata"]["uid"] == uid
    for each in ("old", "new"):
        delete(fleet, cli, f"{namespace}-{each}")


@pytest.mark.long
def test_a_new_hub_upgrades_only_what_differs_from_what_a_lost_hub_installed_and_prunes_it(
    fresh_cluster, write_chart, tmp_path
):
    cluster, kept = fresh_cluster(controllers=False), {"hooks": hooks(), "key": RANDOM}
    plain = "apply", "plain", "-f", "-", "--wait", "available"
    keys, hooks_run = [], []
    for hub in ("lost", "new"):
        (tmp_path / hub).mkdir()
        with Fleet(tmp_path / hub) as fleet:
            fleet.add_member(cluster, "east")
            place(cli := CommandLine(fleet), "db", "default", {"db": write_chart(kept | {"x": config_map("extra")})})
            cli(*plain, input=hooks("plain") + config_map("map", hub))
            keys.append(cluster.get("Secret", "key", "default")["data"])
            hooks_run.append(ran(cluster, "default"))
            if hub == "new":
                place(cli, "db", "default", {"db": write_chart(kept)})

    assert keys[0] == keys[1]
    assert hooks_run[1] == ["plain-pre-upgrade"]
    assert names(cluster, "default") == {"map", "db-pre-upgrade"}


def test_what_a_release_drops_at_its_takeover_or_later_is_pruned(fleet, cli, cluster, write_chart):
    name = cluster.namespace()
    stays = {each: config_map(each) for each in ("a", "b", "c", "d", "e", "f", "g")} | {"hooks": hooks()}
    dropped = {"now": config_map("now"), "theirs": config_map("theirs")}
    dropped["kept"] = annotated(config_map("kept"), "helm.sh/resource-policy: keep")
    later = {"later": config_map("later")}
    helm("install", "db", write_chart(stays | dropped | later), "-n", name, cluster=cluster)
    cluster.kubectl("annotate", "configmap", "theirs", "-n", name, "--overwrite", "meta.helm.sh/release-name=other")
    left = {*"abcdefg", "kept", "theirs"}

    place(cli, name, name, {"db": write_chart(stays | later)})
    assert (ran(cluster, name) and names(cluster, name)) == left | {"later"}
    place(cli, name, name, {"db": write_chart(stays)})
    assert (ran(cluster, name) and names(cluster, name)) == left

    delete(fleet, cli, name)
    assert names(cluster, name) == left, "the release lives on, so its delete hook must not run"


def test_a_takeover_that_drops_most_of_a_release_waits_for_confirmation(fleet, cli, cluster, write_chart):
    name, spec = cluster.namespace(), {"strategy": {"deleteStrategy": {"confirm": "Large"}}}
    helm("install", "db", write_chart({each: config_map(each) for each in "abcd"}), "-n", name, cluster=cluster)

    place(cli, name, name, {"db": write_chart({"a": config_map("a", "2")})}, spec=spec, wait=None)

    eventually(lambda: cluster.get("ConfigMap", "a", name)["data"]["value"] == "2")
    assert fleet.client.placement(name).status.held_removal.object_count == 3
    assert names(cluster, name) == set("abcd")
    fleet.client.confirm(name)
    eventually(lambda: names(cluster, name) == {"a"})


def test_a_takeover_that_only_reported_differences_at_first_keeps_its_passwords(cli, cluster, write_chart):
    name, release = cluster.namespace(), {"db": write_chart({"key": RANDOM})}
    helm("install", "db", release["db"], "-n", name, cluster=cluster)
    key = cluster.get("Secret", "key", name)["data"]

    place(cli, name, name, release, spec={"strategy": {"applyStrategy": {"type": "ReportDiff"}}})
    place(cli, name, name, release)

    assert cluster.get("Secret", "key", name)["data"] == key


def test_a_takeover_keeps_the_type_that_helm_gave_each_number(cli, cluster, write_chart):
    name = cluster.namespace()
    printed = '{{ .Values.max }} {{ .Values.file }} {{ printf "%d" .Values.n }} {{ index .Values.a "b.c" 0 }}'
    chart = write_chart({"map": config_map("map", printed)})
    settings = r"--set=max=10485760,n=3,a.b\.c[0]=2000000"
    helm("install", "db", chart, "-n", name, settings, cluster=cluster, values={"file": 5000000})
    converted = cli("convert", "--helm-release", "db", "-n", name, "--kubeconfig", cluster.kubeconfig)
    source = yaml.safe_load(converted.stdout)["spec"]["sources"][0]["helm"]

    by_hand = {"max": 10485760, "n": 3, "a": {"b.c": [2000000]}, "file": 5000000}
    refused = place(cli, name, name, {"db": chart}, values=by_hand | {"file": "5e+06"}, status=1)
    assert "with --set" in " ".join(refused.output.split())
    place(cli, name, name, {"db": chart}, values=source["values"], set=[*source["set"], "n=3"])

    assert cluster.get("ConfigMap", "map", name)["data"]["value"] == "10485760 5e+06 3 2000000"


def test_a_takeover_does_not_keep_a_generated_field_whose_other_part_has_changed(cli, cluster, write_chart):
    name, chart = cluster.namespace(), write_chart({"key": secret("key", "db://{{ randAlpha 20 }}@{{ .Values.at }}")})
    helm("install", "db", chart, "-n", name, cluster=cluster, values={"at": "old"})
    refused = place(cli, name, name, {"db": chart}, values={"at": "new"}, status=1)
    assert "mixes a generated value" in " ".join(refused.output.split())


def test_copies_of_a_crd_in_subcharts_and_in_releases_end_as_helm_leaves_them(fleet, cli, cluster, write_chart):
    name, ours, helms = cluster.namespace(), f"{unique('g')}.example.com", f"{unique('g')}.example.com"

    def chart(group, *generators):
        files = {f"charts/{each}/crds/cog.yaml": crd(group, each) for each in generators}
        files |= {
            f"charts/{each}/Chart.yaml": f"{{apiVersion: v2, name: {each}, version: 1.0.0}}" for each in generators
        }
        # Without this list, Helm's own order would be random.
        listed = [{"name": each, "version": "1.0.0"} for each in reversed(generators)]
        files["Chart.yaml"] = json.dumps(
            {"apiVersion": "v2", "name": "demo", "version": "1.0.0", "dependencies": listed}
        )
        return write_chart({"map": config_map("{{ .Release.Name }}")}, **files)

    def generator(group):
        return cluster.get("CustomResourceDefinition", f"cogs.{group}")["metadata"]["annotations"]["generator"]

    for release, generators in (("a", ("one", "two")), ("b", ("three",))):
        helm("install", f"helm-{release}", chart(helms, *generators), "-n", name, cluster=cluster)
        place(cli, f"{name}-{release}", name, {release: chart(ours, *generators)})
        assert generator(ours) == generator(helms)
    place(cli, f"{name}-a", name, {"a": chart(ours, "one", "two")}, values={"n": 2})
    place(cli, f"{name}-c", name, {"c": chart(ours, "four")}, skipCrds=True)
    assert generator(ours) == "three"


def test_of_subcharts_that_helm_takes_in_a_random_order_the_same_copy_of_a_crd_always_counts(write_chart):
    files = {f"charts/{each}/crds/cog.yaml": crd("example.com", each) for each in "abcdef"}
    files |= {f"charts/{each}/Chart.yaml": f"{{apiVersion: v2, name: {each}, version: 1.0.0}}" for each in "abcdef"}
    chart = Chart(read_folder(str(write_chart({}, **files))))
    for _ in range(8):
        [found] = template(chart, Release("a", "default", 1, {}, []), Cluster(), lambda _: NOT_FOUND).manifests
        assert found["metadata"]["annotations"]["generator"] == "f"


def test_a_release_that_helm_recorded_in_config_maps_is_taken_over(cli, cluster, write_chart, monkeypatch):
    monkeypatch.setenv("HELM_DRIVER", "configmap")
    name, chart = cluster.namespace(), write_chart({"hooks": hooks(), "key": RANDOM})
    helm("install", "db", chart, "-n", name, cluster=cluster)
    key, _ = cluster.get("Secret", "key", name)["data"], ran(cluster, name)

    place(cli, name, name, {"db": chart})

    assert (ran(cluster, name), cluster.get("Secret", "key", name)["data"]) == (["db-pre-upgrade"], key)
    assert (
        "chart: demo" in cli("convert", "--helm-release", "db", "-n", name, "--kubeconfig", cluster.kubeconfig).stdout
    )


def test_a_release_that_was_taken_over_is_still_known_as_such_after_a_rename(fleet, cli, cluster, write_chart):
    name, stays = cluster.namespace(), {each: config_map(each) for each in "abcd"} | {"hooks": hooks()}
    chart = write_chart(stays | {"later": config_map("later")})
    helm("install", "db", chart, "-n", name, cluster=cluster)
    place(cli, name, name, {"db": chart})
    place(cli, f"{name}-new", name, {"db": chart})
    delete(fleet, cli, name)

    place(cli, f"{name}-new", name, {"db": write_chart(stays)})
    ran(cluster, name)
    delete(fleet, cli, f"{name}-new")

    assert names(cluster, name) == set("abcd")


def test_a_release_whose_record_is_elsewhere_is_refused_and_not_installed_again(fleet, cli, cluster, write_chart):
    name, chart = cluster.namespace(), write_chart({"hooks": hooks(), "key": RANDOM})
    helm("install", "db", chart, "-n", name, cluster=cluster)
    # This is all that the cluster shows of a release in Helm's SQL driver.
    cluster.kubectl("delete", "secret", "-n", name, "-l", "owner=helm")
    key, _ = cluster.get("Secret", "key", name), ran(cluster, name)

    refused = place(cli, name, name, {"db": chart}, status=1)

    assert f"Secret {name}/key belongs to the Helm release {name}/db" in " ".join(refused.output.split())
    assert (ran(cluster, name), cluster.get("Secret", "key", name)) == ([], key)
    cluster.kubectl("annotate", "secret", "key", "-n", name, "meta.helm.sh/release-name-")
    cli("retry", name)
    eventually(lambda: fleet.client.placement(name).status.phase == "Available")


def test_what_helm_uninstall_kept_does_not_stop_an_install(cli, cluster, write_chart):
    name, kept = cluster.namespace(), annotated(config_map("kept"), "helm.sh/resource-policy: keep")
    chart = write_chart({"hooks": hooks(), "kept": kept})
    helm("install", "db", chart, "-n", name, "--no-hooks", cluster=cluster)
    helm("uninstall", "db", "-n", name, "--no-hooks", cluster=cluster)
    place(cli, name, name, {"db": chart})
    assert ran(cluster, name) == ["db-post-install", "db-pre-install"]


def test_an_agent_that_may_not_list_secrets_installs_only_what_helm_did_not(cluster, write_chart, tmp_path):
    name, chart = cluster.namespace(), write_chart({"key": secret("{{ .Release.Name }}", "{{ randAlphaNum 20 }}")})
    for role, verbs, resources in (("all", "*", "configmaps,namespaces"), ("keys", "get,create,patch", "secrets")):
        cluster.kubectl("create", "clusterrole", f"{name}-{role}", f"--verb={verbs}", f"--resource={resources}")
        binding = f"--clusterrole={name}-{role}", f"--serviceaccount={name}:default"
        cluster.kubectl("create", "clusterrolebinding", f"{name}-{role}", *binding)
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": cluster.kubectl("create", "token", "default", "-n", name).stdout.strip()}
    write_private(tmp_path / "config", yaml.safe_dump(config))
    helm("install", "old", chart, "-n", name, cluster=cluster)
    key = cluster.get("Secret", "old", name)

    with Fleet(tmp_path) as fleet:
        fleet.add_member(cluster, "east", kubeconfig=tmp_path / "config")
        place(cli := CommandLine(fleet), "new", name, {"new": chart})
        refused = place(cli, "old", name, {"old": chart}, status=1)

    assert f"may not list the Secrets in {name}" in " ".join(refused.output.split())
    assert cluster.get("Secret", "old", name) == key


def test_a_chart_keeps_its_passwords_while_another_of_the_placement_comes_changes_and_goes(cli, cluster, write_chart):
    name, db = cluster.namespace(), {"db": write_chart({"key": RANDOM})}
    web = [write_chart({"key": secret("web", "{{ randAlphaNum 20 }}")}, version) for version in ("1.0.0", "2.0.0")]
    keys, others = [], []
    for releases in (db, db | {"web": web[0]}, {"web": web[1]} | db, db):
        place(cli, name, name, releases)
        keys.append(cluster.get("Secret", "key", name)["data"])
        others.append(len(releases) > 1 and cluster.get("Secret", "web", name)["data"])
    assert keys == [keys[0]] * 4
    assert others[1] != others[2], "a chart that changes generates new values, as in Helm"


def test_diff_and_apply_name_the_delete_hooks_that_a_dropped_chart_does_not_run(cli, cluster, write_chart):
    name, templates = cluster.namespace(), {"map": config_map("{{ .Release.Name }}")}
    plain, hooked = write_chart(templates), write_chart(templates | {"hooks": hooks()})
    place(cli, name, name, {"stays": hooked, "plain": plain, "goes": hooked})
    sources = [{"helm": {"chart": str(hooked), "releaseName": "stays"}}]
    document = placement_document(name, {"defaultNamespace": name, "sources": sources})

    for command, status in (("diff", 1), ("apply", 0)):
        said = " ".join(cli(command, "-f", "-", "--member", "east", input=[document], status=status).output.split())
        assert said.count("delete hooks do not run") == 1
        assert f"{name}/goes is taken out, and its delete hooks do not run: ConfigMap {name}/goes-pre-delete." in said


def test_an_object_that_a_chart_or_a_file_comes_to_mark_skip_stays(fleet, cli, cluster, write_chart):
    namespace, name = cluster.namespace(), unique("skip")

    def apply(annotation):
        chart = write_chart({"a": annotated(config_map("of-chart"), annotation), "b": config_map("other")})
        placement = placement_document(
            name, {"defaultNamespace": namespace, "sources": [{"helm": {"chart": str(chart)}}]}
        )
        text = json.dumps(placement) + annotated(config_map("of-file"), annotation)
        cli("apply", "-f", "-", "--member", "east", "--yes", "--wait", "available", input=f"# Two documents\n{text}")

    apply("team: web")
    apply("argocd.argoproj.io/hook: Skip")
    eventually(lambda: [each.name for each in fleet.client.resources(name)] == ["other"])
    assert names(cluster, namespace) == {"of-chart", "of-file", "other"}
