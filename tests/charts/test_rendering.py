"""The hub's side of charts, with the real Helm and simulated members."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from fleet_api.errors import ApiError
from fleet_api.models.members import MemberPatch
from hub.features.charts import lookups, renderer
from hub.features.charts.helm.process import HelmCaps
from hub.store import blobs, schema
from tests.charts.comparison import member_values
from tests.charts.rendering_hub import ALARMS, CORE, KEPT_KEY, RANDOM, Hub
from tests.charts.writing import config_map, secret
from tests.support import hub as in_process


@pytest.fixture
def hub(tmp_path):
    with Hub(f"sqlite:///{tmp_path / 'hub.db'}") as hub:
        yield hub


def test_members_with_the_same_inputs_share_a_render_and_an_unchanged_apply_runs_no_helm(database_url, write_chart):
    chart = write_chart({"map": config_map("map", "{{ .Values.size }}")})
    source = {"values": {"size": "s"}, "memberValues": member_values({"large": {"size": "l"}})}
    with Hub(database_url) as hub:
        hub.join("a", "b", "c", "d", site="small"), hub.join("e", "f", "g", site="large")

        hub.place(chart, **source)

        assert "".join(hub.values("map").values()) == "sssslll"
        assert 2 + 3 <= hub.helm_runs() <= 2 + 2 * 2, "the first trial counts too, if its member comes early"
        assert hub.place(chart, **source).result == "Unchanged"
        hub.join("h", site="large")
        assert hub.values("map")["h"] == "l"
        assert not hub.client.diff(**hub.submitted(chart, **source)).groups
        assert hub.helm_runs() == 0
        assert hub.database.write(blobs.collect) >= 0 and hub.client.render("app", "a").manifests


def test_a_generated_value_is_never_shared_and_a_rollback_brings_each_members_own_back(hub, write_chart):
    hub.join("a", "b", "c", "d", site="same")
    hub.place(chart := write_chart({"key": RANDOM}))
    first = hub.values("key")
    hub.place(chart, values={"changed": True})
    assert len({*first.values(), *hub.values("key").values()}) == 8
    hub.helm_runs()

    hub.client.rollback("app"), hub.converge()

    assert (hub.values("key"), hub.helm_runs()) == (first, 0)


def test_a_lone_members_upgrade_is_one_run_of_helm_too(hub, write_chart):
    hub.join("a")
    chart = write_chart({"map": config_map("map", "{{ .Values.n }} {{ .Release.IsUpgrade }} {{ .Release.Revision }}")})
    for number, expected in enumerate(["0 false 1", "1 true 2", "2 true 3"]):
        hub.place(chart, values={"n": number})
        assert (hub.values("map")["a"], hub.helm_runs()) == (expected, 1)

    hub.join("b")
    assert hub.values("map") == {"a": "2 true 3", "b": "2 false 1"}


def test_a_lone_members_upgrade_that_fails_is_refused(hub, write_chart):
    hub.join("a")
    hub.place(chart := write_chart({"map": config_map("map", "{{ if .Release.IsUpgrade }}{{ fail `no` }}{{ end }}")}))
    with pytest.raises(ApiError, match="cannot be rendered for any member"):
        hub.place(chart, values={"changed": True})


def test_a_lone_member_keeps_the_trials_render_and_no_other_member_or_cluster_gets_it(hub, write_chart):
    hub.join("a", site="same")
    hub.place(write_chart({"key": secret("key", KEPT_KEY)}))
    assert hub.helm_runs() == 1
    hub.join("b", site="same")
    first = hub.values("key")

    hub.client.rejoin_member("a")
    hub.agents["a"] = in_process.SimulatedAgent(hub, hub.agents["a"].token, cluster_uid="rebuilt")
    hub.agents["a"].sync(), hub.facts("a", CORE), hub.converge()

    assert len({first["a"], first["b"], hub.values("key")["a"]} - {None}) == 3


@pytest.mark.parametrize("change", ["lookup", "version", "time"])
def test_the_trials_render_is_not_kept_if_helm_could_give_another_now(hub, write_chart, change):
    hub.join("a")
    version = config_map("map", "{{ .Capabilities.KubeVersion }}")
    hub.client.apply(**hub.submitted(write_chart({"key": secret("key", KEPT_KEY), "map": version})))
    if change == "lookup":
        hub.live["a", "key"] = {"apiVersion": "v1", "kind": "Secret", "data": {"value": "bGl2ZQ=="}}
    elif change == "version":
        hub.facts("a", CORE, "v1.35.0")
    else:
        hub.move_clock(61), hub.agents["a"].sync()

    hub.converge()

    assert hub.helm_runs() == 2
    assert (hub.values("key")["a"] == "bGl2ZQ==") == (change == "lookup")
    assert hub.values("map")["a"] == ("v1.35.0" if change == "version" else "v1.34.3")


def test_a_revision_that_follows_before_the_member_has_written_the_first_keeps_the_password(hub, write_chart):
    hub.join("a")
    chart = write_chart({"key": secret("key", KEPT_KEY), "map": config_map("map", "{{ .Values.n }}")})
    hub.client.apply(**hub.submitted(chart, values={"n": 1})), hub.run_tasks()
    first = hub.values("key")

    hub.client.apply(**hub.submitted(chart, values={"n": 2})), hub.run_tasks()

    assert (hub.values("map"), hub.values("key")) == ({"a": "2"}, first)


def test_overrides_and_the_split_of_replicas_apply_to_the_render(hub, write_chart):
    hub.join("a", "b")
    web = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec: {replicas: 4}"
    chart = write_chart({"web": web, "own": config_map("for-{{ .Values.name }}")})
    patch = {"mergePatch": {"data": {"value": "${MEMBER-CLUSTER-LABEL-KEY-site}"}}}
    spec = {
        "replicaScheduling": {},
        "overrides": [{"resourceSelectors": [{"kind": "ConfigMap"}], "overrideRules": [patch]}],
    }

    hub.place(chart, spec, values={"name": "${MEMBER-CLUSTER-NAME}"})

    assert sorted(hub.objects("b")) == ["for-b", "web"]
    assert (hub.objects("b")["for-b"]["data"], hub.objects("b")["web"]["spec"]) == ({"value": "b"}, {"replicas": 2})
    assert hub.client.render("app", "b").manifests == list(hub.objects("b").values())


def test_a_failed_render_names_its_template_and_line_and_leaves_the_member_as_it_is(hub, write_chart):
    hub.join("a"), hub.join("b", "c", site="odd")
    chart = write_chart(
        {"map": config_map("map", "{{ if .Values.bad }}{{ fail .Values.bad }}{{ end }}{{ .Values.n }}")}
    )
    hub.place(chart, values={"n": 1})
    source = {"values": {"n": 2}, "memberValues": member_values({"odd": {"bad": "hunter22"}})}
    [failing] = [each for each in hub.client.diff(**hub.submitted(chart, **source)).groups if each.error]

    hub.place(chart, {"strategy": {"rollingUpdate": {"maxUnavailable": "100%"}}}, **source)

    assert hub.values("map") == {"a": "2", "b": "1", "c": "1"}
    [group] = hub.client.failures()
    assert (group.reason, group.member_count, failing.members) == ("RenderFailed", 2, ["b", "c"])
    message = next(each.message for each in hub.client.bindings("app") if each.cluster_name == "b")
    assert message.startswith("b: ") and "demo/templates/map.yaml:9:" in message and "hunter22" not in message


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ('{{ required "set a colour" .Values.colour }}', r"demo/templates/bad\.yaml:1:3.*set a colour"),
        ("{{ if }}", r"parse error at \(demo/templates/bad\.yaml:1\)"),
        ("apiVersion: v1\nkind: Pod\nmetadata: {}", r"demo/templates/bad\.yaml: this Pod has no metadata\.name"),
        ('{{ if not (lookup "v1" "Secret" "a" "b") }}{{ fail "none" }}{{ end }}', "none"),
        ('{{ env "HOME" }}', 'function "env" not defined'),
        ("# nothing", "renders no objects"),
    ],
)
def test_an_error_that_every_member_would_hit_is_refused_by_apply(hub, write_chart, template, message):
    hub.join("a", "b")
    with pytest.raises(ApiError, match=message) as refused:
        hub.place(write_chart({"bad": template}))
    assert refused.value.status == 422 and not list(hub.client.placements())


@pytest.mark.parametrize(
    ("template", "cap"),
    [
        ("{{ range until 9999 }}{{ range until 9999 }}{{ range until 9999 }}{{ end }}{{ end }}{{ end }}", "cap of 2 s"),
        ('{{ range until 9999 }}{{ repeat 9999999 "x" }}{{ end }}', "cap of 300 MiB"),
    ],
)
def test_a_chart_that_loops_or_prints_gigabytes_is_refused_at_its_cap(hub, write_chart, template, cap, monkeypatch):
    hub.join("a")
    monkeypatch.setattr("hub.features.charts.helm.process.caps", HelmCaps(cpu_seconds=2, memory_mib=300))
    with pytest.raises(ApiError, match=cap):
        hub.place(write_chart({"bad": template}))


def test_a_member_that_does_not_answer_waits_and_is_not_rendered_as_empty(hub, write_chart, monkeypatch):
    for module in (lookups, renderer):
        monkeypatch.setattr(module, "ANSWER_SECONDS", 0.05)
    hub.join("a", "b")
    hub.live = {(name, "db"): {"apiVersion": "v1", "kind": "Secret", "data": {"x": name}} for name in "ab"}
    hub.mute = {"b"}

    hub.place(write_chart({"map": config_map("map", '{{ dig "data" "x" "none" (lookup "v1" "Secret" "n" "db") }}')}))

    assert hub.values("map") == {"a": "a", "b": None}
    assert "render its charts" in next(each.message for each in hub.client.bindings("app") if each.cluster_name == "b")
    hub.mute = set()
    hub.pass_time(5)
    assert hub.values("map") == {"a": "a", "b": "b"}


def test_a_lookup_in_a_markdown_file_reaches_the_member(hub, write_chart):
    hub.join("a")
    hub.live = {("a", "db"): {"apiVersion": "v1", "kind": "Secret", "data": {"x": "live"}}}
    files = {"files/page.md": '{{ dig "data" "x" "none" (lookup "v1" "Secret" "n" "db") }}'}

    hub.place(write_chart({"map": config_map("map", '{{ tpl (.Files.Get "files/page.md") . }}')}, **files))

    assert hub.values("map") == {"a": "live"}


def test_what_a_lookup_read_stays_out_of_an_error_and_a_retry_looks_again(hub, write_chart):
    hub.join("a")
    hub.live = {("a", "db"): {"apiVersion": "v1", "kind": "Secret", "metadata": {}, "data": {"x": "aHVudGVyMjI="}}}
    leak = '{{ with lookup "v1" "Secret" "n" "db" }}{{ fail (print .data.x " " (b64dec .data.x)) }}{{ end }}'
    hub.place(write_chart({"map": config_map("map", f"{leak}ok")}))
    assert hub.status("app").phase == "Failed"
    assert next(hub.client.bindings("app")).message.endswith("(hidden) (hidden)")

    hub.live = {}
    hub.client.retry(placement="app"), hub.converge()

    assert (hub.values("map"), hub.status("app").phase) == ({"a": "ok"}, "Available")


def test_a_member_whose_apis_are_not_known_yet_is_rendered_once_they_are(hub, write_chart):
    hub.join("a", apis=None)
    hub.place(write_chart({"map": config_map("map", '{{ lookup "v1" "Secret" "n" "db" | len }}')}))
    assert hub.values("map") == {"a": None} and not list(hub.client.failures())
    hub.facts("a", CORE), hub.converge()
    assert hub.values("map") == {"a": "0"}


def test_a_new_api_or_label_goes_through_the_rollout_and_keeps_generated_values(hub, write_chart):
    hub.join("a")
    seen = '{{ .Capabilities.APIVersions.Has "alarms.example.com/v1" }} {{ .Values.site }}'
    hub.place(
        write_chart({"key": RANDOM, "map": config_map("map", seen)}),
        values={"site": "${MEMBER-CLUSTER-LABEL-KEY-site}"},
    )
    key, generation = hub.values("key"), hub.agents["a"].work("app").generation
    hub.facts("a", CORE | {"other.example.com/v1": ALARMS["alarms.example.com/v1"]})
    assert (hub.agents["a"].work("app").generation, hub.status("app").phase) == (generation, "Available")

    hub.client.pause("app")
    hub.facts("a", CORE | ALARMS), hub.converge()
    assert hub.values("map") == {"a": "false a"}
    hub.client.resume("app"), hub.converge()
    assert hub.values("map") == {"a": "true a"}
    hub.client.update_member("a", MemberPatch(labels={"site": "moved"})), hub.converge()

    assert (hub.values("map"), hub.values("key")) == ({"a": "true moved"}, key)


@pytest.mark.parametrize("cause", ["values", "lookup"])
def test_a_large_removal_by_a_chart_is_held_until_it_is_confirmed(hub, write_chart, cause):
    hub.join("a", "b")
    wanted = '{{ if not (or .Values.off (lookup "v1" "Secret" "n" "off")) }}'
    chart = write_chart(
        {
            "more": f"{wanted}{config_map('x')}{config_map('z')}{{{{ end }}}}",
            "map": config_map("map", "{{ .Values.n }}"),
        }
    )
    spec = {"strategy": {"deleteStrategy": {"confirm": "Large"}}}
    hub.place(chart, spec, values={"n": 1})
    hub.live = {(name, "off"): {"apiVersion": "v1", "kind": "Secret"} for name in "ab" if cause == "lookup"}

    result = hub.place(chart, spec, values={"n": 2, "off": cause == "values"})

    assert (result.removal and result.removal.object_count) == (4 if cause == "values" else None)
    assert hub.values("map") == {"a": "2", "b": "2"} and hub.values("x") == {"a": "1", "b": "1"}
    assert hub.status("app").held_removal.object_count == 4
    hub.client.confirm("app"), hub.converge()
    assert sorted(hub.objects("a")) == sorted(hub.objects("b")) == ["map"]


def test_values_are_masked_can_be_sent_back_and_are_shown_only_to_who_may_see_secrets(hub, write_chart):
    hub.join("a")
    chart = write_chart({"key": secret("key", "{{ .Values.db.password }} {{ .Values.pin }} {{ .Values.n }}")})
    hub.place(chart, set=["pin=1000000"], memberValues=member_values({"a": {"db": {"password": "hunter22"}}}))
    spec = hub.client.placement("app").spec
    assert "hunter22" not in str(spec) and "1000000" not in str(spec)
    assert hub.client.apply("app", [], spec).result == "Unchanged"

    spec.sources[0].helm.values["n"] = 2
    hub.client.apply("app", [], spec), hub.converge()

    [shown] = hub.client.render("app", "a", values=True).values
    assert (shown.values, shown.settings) == ({"n": 2, "db": {"password": "hunter22"}}, ["pin=1000000"])
    assert hub.values("key") == {"a": "aHVudGVyMjIgMTAwMDAwMCAy"}
    assert [each.path for each in hub.client.revision_diff("app", 2).spec_changes] == ["/sources/0/helm/values/n"]
    with pytest.raises(ApiError, match="role deployer"):
        hub.client_with("viewer").render("app", "a", values=True)


def test_a_charts_output_stays_within_the_limits_of_its_author(hub, write_chart):
    hub.join("a", "b")
    chart = write_chart({"map": config_map("map").replace("  name:", "  namespace: {{ .Values.at }}\n  name:")})
    source = {
        "namespace": "team",
        "values": {"at": "team"},
        "memberValues": member_values({"b": {"at": "kube-system"}}),
    }

    hub.place(chart, client=hub.client_with("deployer", namespaces=["team"]), **source)

    assert hub.values("map") == {"a": "1", "b": None}
    assert "limited to the namespaces team" in next(hub.client.failures()).message


@pytest.mark.parametrize("enabled", [True, False])
def test_the_crds_that_helm_installs_first_count_as_served(hub, write_chart, enabled):
    hub.join("a")
    dependency = "{name: sub, version: 1.0.0, condition: use}"
    files = {
        "Chart.yaml": f"{{apiVersion: v2, name: a, version: 1.0.0, dependencies: [{dependency}]}}",
        "charts/sub/Chart.yaml": "{apiVersion: v2, name: sub, version: 1.0.0}",
        "charts/sub/crds/shelves.yaml": (Path(__file__).parent / "store/crds/shelves.yaml").read_text(),
    }
    served = config_map("map", '{{ .Capabilities.APIVersions.Has "store.example.com/v1/Shelf" }}')
    hub.place(write_chart({"map": served}, **files), values={"use": enabled})
    assert hub.values("map") == {"a": str(enabled).lower()}


def test_a_hub_without_helm_says_so(hub, write_chart, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(ApiError, match="cannot run Helm") as refused:
        hub.place(write_chart({"map": config_map("map")}))
    assert refused.value.status == 501


@pytest.mark.parametrize("change", ["label", "limit"])
def test_a_rollback_that_must_render_again_brings_generated_values_back(hub, write_chart, change):
    hub.join("a")
    chart = write_chart({"key": RANDOM, "map": config_map("map", "{{ .Values.n }}")})
    hub.place(chart, namespace="team", values={"n": "1${MEMBER-CLUSTER-LABEL-KEY-site}"})
    key, site = hub.values("key"), "moved" if change == "label" else "a"
    hub.place(chart, namespace="team", values={"n": 2})
    hub.client.update_member("a", MemberPatch(labels={"site": site})), hub.converge()

    (hub.client_with("deployer", namespaces=["team"]) if change == "limit" else hub.client).rollback("app")
    hub.converge()

    assert (hub.values("map"), hub.values("key")) == ({"a": f"1{site}"}, key)


def test_a_member_whose_answers_come_just_in_time_is_rendered(hub, write_chart, monkeypatch):
    hub.join("a")
    clock, answer = [0], hub._answer

    def answer_slowly():
        clock[0] += (renderer.ANSWER_SECONDS - 1) * any(not row.answer for row in hub.rows(schema.RequestRow))
        answer()

    monkeypatch.setattr(hub, "_answer", answer_slowly)
    monkeypatch.setattr(renderer, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    hub.place(write_chart({"map": config_map("map")}))

    assert hub.values("map") == {"a": "1"}


@pytest.mark.parametrize("printed", ["toJson .Values", "quote .Values.password", "print .Values.pin"])
def test_a_value_stays_out_of_an_error_in_the_forms_that_go_prints(hub, write_chart, printed):
    with pytest.raises(ApiError, match=r"\(hidden\)") as refused:
        hub.place(write_chart({"bad": f"{{{{ fail ({printed}) }}}}"}), values={"password": 'a&é"word', "pin": 12345670})
    assert "word" not in str(refused.value).replace("password", "") and "234" not in str(refused.value)


def test_a_template_in_the_values_sees_the_member_and_a_kind_that_no_text_names_is_rendered(hub, write_chart):
    hub.join("a", apis=CORE | ALARMS)
    alarm = 'apiVersion: alarms.example.com/v1\nkind: {{ title "alarm" }}\nmetadata: {name: alarm}'
    chart = write_chart({"map": config_map("map", "{{ tpl .Values.text . }}"), "alarm": alarm})

    hub.place(chart, values={"text": '{{ .Capabilities.APIVersions.Has "alarms.example.com/v1" }}'})

    assert (hub.values("map"), hub.objects("a")["alarm"]["kind"]) == ({"a": "true"}, "Alarm")
