"""`upgrade-check` for charts, with the real Helm and simulated members."""

import base64
import json

import pytest
from sqlalchemy import update

from hub.decisions.upgrade_check.served import apis_at
from hub.store import blobs, schema
from tests.charts.rendering_hub import CORE, KEPT_KEY, RANDOM, Hub
from tests.charts.writing import config_map, secret
from tests.hub.jobs.test_costs import statements

OLD = "apiVersion: policy/v1beta1\nkind: PodDisruptionBudget\nmetadata: {name: web}\nspec: {minAvailable: 1}\n"
MOVES = OLD.replace("v1beta1", '{{ .Capabilities.APIVersions.Has "policy/v1beta1" | ternary "v1beta1" "v1" }}')
PREFERS_NEW = OLD.replace("v1beta1", '{{ .Capabilities.APIVersions.Has "policy/v1" | ternary "v1" "v1beta1" }}')
IS_NEW = 'semverCompare ">=1.25-0" .Capabilities.KubeVersion.Version'
SETTINGS = '(lookup "v1" "ConfigMap" "default" "settings")'


def run_on(hub, minor, *names):
    apis = {api: [each.to_json() for each in served] for api, served in apis_at({}, -1, minor).items()}
    for name in names:
        if name not in hub.agents:
            hub.add_member(name, {"site": name})
        hub.facts(name, apis | CORE, f"v1.{minor}.3")


@pytest.fixture
def hub(tmp_path):
    with Hub(f"sqlite:///{tmp_path / 'hub.db'}") as hub:
        run_on(hub, 24, "a")
        yield hub


def check(hub, version="1.25"):
    """No member answers, and no statement writes."""
    hub.mute.update(hub.agents)
    with statements(hub) as seen:
        result = hub.client.upgrade_check(version)
    assert all(each.startswith("SELECT") for each in seen)
    hub.mute.clear()
    return result


def told(result):
    return [(each.type, each.object and each.object.name, each.members) for each in result.findings]


def test_a_chart_breaks_only_if_it_stays_on_a_removed_api(database_url, write_chart):
    with Hub(database_url) as hub:
        run_on(hub, 24, "a")
        hook = OLD.replace("name: web", "name: hook, annotations: {helm.sh/hook: pre-upgrade}")
        hub.place(write_chart({"moves": MOVES, "hook": hook}))

        result = check(hub)

        assert told(result) == [("ApiNotServed", "hook", ["a"]), ("RendersDifferently", "web", ["a"])]
        assert [(each.breaks, each.replacement) for each in result.findings] == [
            (True, "policy/v1"),
            (False, "policy/v1"),
        ]


@pytest.mark.long
def test_a_chart_sees_the_apis_that_come_with_the_version_and_then_does_what_was_foretold(hub, write_chart):
    run_on(hub, 20, "a")
    hub.place(write_chart({"budget": PREFERS_NEW}))

    result = check(hub)

    assert (result.verdict, result.findings[0].message) == (
        "Passes",
        "The chart moves it from policy/v1beta1 to policy/v1.",
    )
    run_on(hub, 25, "a"), hub.converge()
    assert hub.objects("a")["web"]["apiVersion"] == "policy/v1"
    hub.helm_runs()
    assert (check(hub).findings, hub.helm_runs()) == ([], 0)


def test_a_chart_that_refuses_the_version_is_quoted_without_its_values(hub, write_chart):
    fails = f'{{{{ if {IS_NEW} }}}}{{{{ fail (print "too new for " .Values.password) }}}}{{{{ end }}}}'
    metadata = {"Chart.yaml": "{apiVersion: v2, name: demo, version: 1.0.0, kubeVersion: <1.26.0-0}"}
    hub.place(write_chart({"map": fails + config_map("map")}, **metadata), values={"password": "hunter2-hunter2"})

    for version, words in (("1.25", "too new for"), ("1.26", "requires kubeVersion: <1.26.0-0")):
        [finding] = check(hub, version).findings
        assert (finding.type, finding.breaks) == ("ChartRefuses", True)
        assert words in finding.message and "hunter2" not in finding.message


@pytest.mark.long
def test_generated_values_are_no_difference_and_more_members_take_no_more_runs_or_statements(hub, write_chart):
    random_name = config_map("x").replace("name: x", "name: job-{{ randAlpha 8 | lower }}")
    chart = write_chart({"random": RANDOM + random_name, "kept": secret("kept", KEPT_KEY.replace('"key"', '"kept"'))})
    hub.place(chart)
    costs = []
    for names in ("b", "cdef"):
        run_on(hub, 24, *names), hub.converge(), check(hub), hub.helm_runs()
        with statements(hub) as seen:
            result = check(hub)
        assert (result.verdict, result.findings) == ("Passes", [])
        costs.append((hub.helm_runs(), len(seen)))
    assert costs[0] == costs[1] and costs[0][0] == 2


def test_a_chart_that_gives_the_same_takes_one_run_for_members_that_would_be_alike(hub, write_chart):
    run_on(hub, 24, "b"), run_on(hub, 23, "c")
    hub.place(write_chart({"map": config_map("map")})), hub.helm_runs()

    assert (check(hub).verdict, hub.helm_runs()) == ("Passes", 1)


@pytest.mark.long
def test_each_member_is_rendered_with_what_its_own_lookups_found(hub, write_chart):
    run_on(hub, 24, "b")
    hub.live["a", "settings"] = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {}, "data": {"api": "old"}}
    wants_old = f'eq (dig "data" "api" "" {SETTINGS}) "old"'
    hub.place(write_chart({"budget": f"{{{{ if {wants_old} }}}}\n{OLD}{{{{ else }}}}\n{MOVES}{{{{ end }}}}"}))

    hub.database.write(blobs.collect)
    result = check(hub)
    assert (told(result), result.unjudged) == (
        [("ApiNotServed", "web", ["a"]), ("RendersDifferently", "web", ["b"])],
        [],
    )

    # An older hub stored no answers.
    hub.database.write(lambda txn: txn.execute(update(schema.RenderRow).values(found=None)))
    [unjudged] = check(hub).unjudged
    assert unjudged.members == ["a", "b"] and "configmaps settings in default" in unjudged.message


@pytest.mark.long
def test_a_secret_that_was_looked_up_is_not_kept_and_a_chart_that_depends_on_its_value_is_unjudged(hub, write_chart):
    value = base64.b64encode(b"a-members-credential").decode()
    metadata = {"name": "login", "annotations": {"last-applied": value}}
    hub.live["a", "login"] = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"token": value}}
    run_on(hub, 24, "b")
    hub.live["b", "login"] = hub.live["a", "login"] | {"data": {"token": "c2hvcnQ="}}
    token = '(dig "data" "token" "" (lookup "v1" "Secret" "default" "login"))'
    hub.place(
        write_chart({"map": config_map("map"), "budget": f"{{{{ if gt (len {token}) 20 }}}}\n{OLD}{{{{ end }}}}"})
    )
    render, other = hub.rows(schema.RenderRow)
    assert render.found == other.found
    stored = hub.database.read(blobs.read, [render.found])[render.found].decode()
    assert "token" in json.loads(stored)["/secrets/default/login"]["body"]["data"] and value not in stored

    result = check(hub)

    assert told(result) == [("ApiNotServed", "web", ["a"])] and "a Secret's values" in result.unjudged[0].message
    assert [each.members for each in result.unjudged] == [["a"]]


@pytest.mark.long
def test_objects_that_a_chart_drops_break_only_while_their_removal_is_held(hub, write_chart):
    dropped = OLD + config_map("one") + config_map("two")
    chart = write_chart({"map": config_map("map"), "old": f"{{{{ if not ({IS_NEW}) }}}}\n{dropped}{{{{ end }}}}"})
    hub.place(chart, {"strategy": {"deleteStrategy": {"confirm": "Always"}}})

    result = check(hub)
    assert (result.verdict, len(result.findings)) == ("Passes", 3) and "fleethub confirm" in result.findings[0].message

    run_on(hub, 25, "a"), hub.converge()
    assert told(check(hub)) == [("ApiNotServed", "web", ["a"])]


@pytest.mark.long
def test_overrides_apply_to_the_new_render(hub, write_chart):
    run_on(hub, 24, "b")
    field = f"{{{{ if not ({IS_NEW}) }}}}  old: x\n{{{{ end }}}}"
    overrides = [
        {"resourceSelectors": [{"kind": kind}], "overrideRules": [rule]}
        for kind, rule in (
            ("PodDisruptionBudget", {"overrideType": "Delete"}),
            ("ConfigMap", {"selector": "site=b", "jsonPatchOverrides": [{"op": "remove", "path": "/data/old"}]}),
        )
    ]
    hub.place(write_chart({"budget": OLD, "map": config_map("map") + field}), {"overrides": overrides})

    result = check(hub)

    assert told(result) == [("OverrideFails", None, ["b"]), ("RendersDifferently", "map", ["a"])]
    assert result.findings[1].message == "The chart changes /data/old."


@pytest.mark.long
def test_a_waiting_revision_is_rendered_and_the_one_that_it_holds_back_does_not_move_by_itself(hub, write_chart):
    hub.live["a", "settings"] = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {}, "data": {"v": "size: 1"}}
    source = {"valuesFrom": [{"kind": "ConfigMap", "name": "settings", "key": "v"}]}
    hub.place(write_chart({"budget": MOVES}), **source), hub.client.pause("app")
    chart = write_chart({"budget": OLD.replace("web", "next-{{ .Values.size }}")})
    hub.place(chart, **source)

    waiting, held, _ = check(hub).findings

    assert (waiting.object.name, waiting.revisions, waiting.waiting_members) == ("next-1", [2], ["a"])
    assert (held.breaks, held.revisions) == (True, [1]) and "once the member has the latest revision" in held.message
    hub.place(chart, valuesFrom=[{"kind": "ConfigMap", "name": "other", "optional": True}])
    assert "other has yet to be read" in check(hub).unjudged[0].message


@pytest.mark.long
def test_a_generated_value_that_is_mixed_with_the_version_breaks_as_the_real_render_does(hub, write_chart):
    hub.place(write_chart({"key": secret("key", "{{ randAlpha 20 }}-{{ .Capabilities.KubeVersion.Minor }}")}))

    [finding] = check(hub).findings

    run_on(hub, 25, "a"), hub.converge()
    assert finding.breaks and finding.message == hub.rows(schema.RenderRow)[0].error


@pytest.mark.parametrize("cause", ["time", "helm"])
def test_a_chart_that_was_not_rendered_is_named(hub, write_chart, monkeypatch, cause):
    hub.place(write_chart({"map": config_map("map")}))
    if cause == "time":
        monkeypatch.setattr("hub.features.upgrade_check.check.HELM_SECONDS", -1)
    else:
        monkeypatch.setenv("PATH", "")
        monkeypatch.setattr("fleet_runtime.programs.fetched", lambda _: None)

    result = check(hub)

    assert (result.verdict, result.unjudged[0].placement, result.unjudged[0].members) == ("Incomplete", "app", ["a"])
    assert cause in result.unjudged[0].message
