"""Objects that move to a chart, where its trial may not show them. The agents are simulated."""

import pytest
import yaml

from hub.store import schema
from tests.charts import test_unforeseen
from tests.charts.test_unforeseen import SITE, accounts, sizes
from tests.charts.writing import config_map, secret
from tests.hub.jobs.test_costs import statements
from tests.hub.rollout.test_moves import GATED, OTHERS, settle, submit
from tests.support.hub import config_map as plain_config_map

hub = test_unforeseen.hub


def test_a_chart_that_waits_at_a_gate_holds_back_no_other_charts_objects(hub, write_chart):
    hub.join("a", "b")
    chart = write_chart({"map": config_map("{{ .Release.Name }}-{{ .Values.site }}")})
    hub.place(chart, values=SITE)
    hub.client.apply(**hub.submitted(chart, GATED, values=SITE, releaseName="new") | {"name": "new"})
    hub.client.delete("app")
    assert len(settle(hub)[0]) == 2


@pytest.mark.parametrize(
    ("name", "is_there"),
    [
        ("key", "true"),
        ("key-{{ .Values.site }}", "true"),
        ("key-{{ sha256sum .Values.site }}", "true"),
        ("key", "lookup `v1` `Secret` `default` `flag`"),
    ],
)
def test_a_secret_that_moves_between_two_charts_stays_until_the_second_is_rendered(hub, write_chart, name, is_there):
    hub.join("a", "b", "c")
    hub.live = {(each, "flag"): {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "flag"}} for each in "abc"}
    key = (
        config_map("{{ .Release.Name }}")
        + "{{ if "
        + is_there
        + " }}"
        + secret(name, "{{ .Release.Name }}")
        + "{{ end }}"
    )
    others = accounts(*"wxyz")
    hub.place(write_chart({"others": others, "key": key}), values=SITE)
    hub.client.apply(
        **hub.submitted(write_chart({"key": key}), GATED, values=SITE, releaseName="new") | {"name": "new"}
    )
    hub.client.apply(**hub.submitted(write_chart({"others": others + config_map("{{ .Release.Name }}")}), values=SITE))
    assert settle(hub) == (set(), set())
    hub.client.approve("new", "all")
    assert settle(hub) == (set(), set())
    assert [(len(each.resources("app")), len(each.resources("new"))) for each in hub.agents.values()] == [(5, 2)] * 3


FLAG = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "flag"}}


def if_flagged(template):
    return "{{ if lookup `v1` `Secret` `default` `flag` }}" + template + "{{ end }}"


def second_chart(hub, chart, spec=GATED):
    hub.client.apply(**hub.submitted(chart, spec, values=SITE, releaseName="new") | {"name": "new"})


@pytest.mark.parametrize("spec", [{}, GATED], ids=["at once", "gated"])
def test_an_object_that_moves_behind_a_lookup_stays_only_where_that_finds_something(hub, write_chart, spec):
    hub.join("a", "b", "c")
    hub.live = {(each, "flag"): FLAG for each in "bc"}
    hub.place(write_chart({"others": accounts(*"wxyz", "moves")}))
    second_chart(hub, write_chart({"own": config_map("own"), "moves": if_flagged(accounts("moves"))}), spec)
    hub.client.apply(**hub.submitted(write_chart({"others": accounts(*"wxyz")})))
    deleted_on = []
    for member, agent in hub.agents.items():

        def report(name, member=member, agent=agent, real=agent.report):
            deleted_on.extend(member for each in agent.work(name).resources if each.digest is None)
            real(name)

        agent.report = report
    settle(hub)
    if spec:
        assert sizes(hub) == [4, 5, 5]
        hub.client.approve("new", "all"), settle(hub)
    assert (deleted_on, sizes(hub)) == (["a"], [4, 4, 4])
    assert [len(each.resources("new")) for each in hub.agents.values()] == [1, 2, 2]


@pytest.mark.parametrize(
    "head",
    [
        "kind: Namespace\nmetadata: {name: moves}",
        "kind: ConfigMap\nmetadata: {name: moves, namespace: other}",
        "kind: ConfigMap\nmetadata:\n  name: moves\n  namespace: oth{{ `er` }}",
    ],
    ids=["cluster-scoped", "in another namespace", "in a computed namespace"],
)
def test_an_object_stays_for_a_chart_whose_trial_has_nothing_in_its_namespace(hub, write_chart, head):
    hub.join("a", "b")
    hub.live = {(each, "flag"): FLAG for each in "ab"}
    moves = f"\n---\napiVersion: v1\n{head}\n"
    others = [each | {"metadata": each["metadata"] | {"namespace": "other"}} for each in OTHERS]
    hub.apply("old", [*others, yaml.safe_load(moves.replace("{{ `er` }}", "er"))]), hub.converge()
    second_chart(hub, write_chart({"own": config_map("own"), "moves": if_flagged(moves)})), hub.apply("old", others)
    assert settle(hub) == (set(), set())
    hub.client.approve("new", "all")
    assert settle(hub) == (set(), set())
    assert [(len(each.resources("old")), len(each.resources("new"))) for each in hub.agents.values()] == [(4, 2)] * 2


def test_a_chart_with_lookups_is_deleted_while_another_waits_at_a_gate(hub, write_chart):
    hub.join("a", "b")
    hub.live = {(each, "flag"): FLAG for each in "ab"}
    chart = write_chart({"map": config_map("{{ .Release.Name }}") + if_flagged(config_map("{{ .Release.Name }}-2"))})
    hub.place(chart), second_chart(hub, chart), hub.client.delete("app")
    assert settle(hub)[0] == {"app", "app-2"}
    assert [each.name for each in hub.rows(schema.PlacementRow)] == ["new"]


def test_a_prune_costs_the_same_however_many_charts_are_changing(hub, write_chart):
    hub.join("a")
    hub.apply("old", [*OTHERS, *map(plain_config_map, ("one", "two"))]), hub.converge()
    chart, counts = write_chart({"map": config_map("{{ .Release.Name }}")}), []
    for names, kept in (("pq", ["two"]), ("rstuv", [])):
        for name in names:
            hub.client.apply(**hub.submitted(chart, releaseName=f"new-{name}") | {"name": name})
        submit(hub, "old", [*OTHERS, *map(plain_config_map, kept)])
        with statements(hub) as seen:
            hub.attempt_all("placement", [1])
        counts.append(sum("FROM forecasts" in each for each in seen))
        assert len(settle(hub)[0]) == 1
    assert counts == [1, 1], "only those of the first placement are read"


@pytest.mark.parametrize("mended", ["chart", "member"])
def test_an_object_stays_while_a_chart_that_may_want_it_cannot_be_rendered(hub, write_chart, mended):
    hub.join("a", "b")
    hub.live = {("b", "flag"): FLAG}
    hub.place(write_chart({"others": accounts(*"wxyz", "moves")}))
    second_chart(hub, write_chart({"own": config_map("own") + if_flagged("{{ fail `broken` }}")}))
    hub.client.apply(**hub.submitted(write_chart({"others": accounts(*"wxyz")}))), settle(hub)
    assert sizes(hub) == [4, 5] and "cannot be rendered for this member" in list(hub.client.bindings("app"))[1].message
    if mended == "chart":
        second_chart(hub, write_chart({"own": config_map("own")})), settle(hub)
    else:
        # A failed forecast is made again after a minute.
        hub.live = {}
        settle(hub), settle(hub)
    assert sizes(hub) == [4, 4]


def test_a_forecast_from_before_a_removal_does_not_decide_it(hub, write_chart):
    hub.join("a")
    hub.place(write_chart({"others": accounts(*"vwxyz", "gone", "moves")}))
    second_chart(hub, write_chart({"own": config_map("own"), "moves": if_flagged(accounts("moves"))}))
    hub.client.apply(**hub.submitted(write_chart({"others": accounts(*"vwxyz", "moves")})))
    assert settle(hub)[0] == {"gone"}
    hub.live = {("a", "flag"): FLAG}
    hub.client.apply(**hub.submitted(write_chart({"others": accounts(*"vwxyz")})))
    assert settle(hub)[0] == set()


@pytest.mark.parametrize("holds_it", [False, True])
def test_an_object_is_not_kept_for_a_chart_that_fails_because_it_exists(hub, write_chart, holds_it):
    hub.join("a")
    hub.live = {("a", "flag"): FLAG | {"metadata": {"name": "flag", "namespace": "default"}}}
    hub.place(write_chart({"others": accounts(*"wxyz"), "flag": secret("flag", "1")}))
    own = config_map("own") + if_flagged("{{ fail `remove it first` }}") + (secret("flag", "2") if holds_it else "")
    second_chart(hub, write_chart({"own": own}))
    hub.client.apply(**hub.submitted(write_chart({"others": accounts(*"wxyz")})))
    assert settle(hub)[0] == (set() if holds_it else {"flag"})


def test_small_removals_that_wait_for_a_render_do_not_add_up_to_a_large_one(hub, write_chart):
    hub.join("a")
    hub.live = {("a", "flag"): FLAG}
    items = [plain_config_map(name) for name in "stuv"]
    hub.apply("old", [*OTHERS, *items]), hub.converge()
    second_chart(hub, write_chart({"own": config_map("own") + if_flagged("{{ fail `broken` }}")}))
    for count in (3, 2, 1, 0):
        hub.apply("old", [*OTHERS, *items[:count]])
        assert (settle(hub)[0], hub.status("old").held_removal) == (set(), None)
    hub.client.delete("new")
    assert settle(hub)[0] == set("stuv")


def test_a_placement_is_not_available_while_its_prune_waits_for_a_forecast(hub, write_chart):
    hub.join("a")
    agent = hub.agents["a"]
    hub.apply("old", [*OTHERS, plain_config_map("goes")]), hub.converge()
    second_chart(hub, write_chart({"own": config_map("own")})), settle(hub)
    submit(hub, "old", OTHERS)
    hub.attempt_all("placement", [1]), hub.attempt_all("member", [1])
    agent.sync()
    assert "goes" in agent.resources("old")
    agent.report("old", run_tasks=False)
    hub.attempt_all("placement", [1])
    status = hub.status("old")
    assert (status.phase, status.condition("Available").status) == ("Progressing", "Unknown")
    assert "a render of another placement's charts" in status.message
    assert (settle(hub)[0], hub.status("old").phase) == ({"goes"}, "Available")
