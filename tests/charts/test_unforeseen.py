"""Charts whose members get other objects than the trial shows. The agents are simulated."""

import base64

import pytest
import yaml

from fleet_api import MemberPatch
from fleet_api.models.charts import ReleaseSearch
from hub.features.charts.helm.chart import Chart
from hub.features.members import requests
from hub.store import blobs, schema
from tests.charts import test_rendering
from tests.charts.comparison import member_values
from tests.charts.writing import config_map, secret
from tests.hub.jobs.test_costs import statements
from tests.hub.rollout.test_moves import GATED, OTHERS, settle, submit
from tests.support.hub import config_map as plain_config_map

SITE = {"site": "${MEMBER-CLUSTER-NAME}"}


class Hub(test_rendering.Hub):
    """A search finds the objects in `applied`, by member and key, as ones that `reconcilers` have.

    With `found_as` "marked", they are ones that a lost hub has placed.
    """

    applied, reconcilers, found_as = {}, (), "applied"

    def _answer(self):
        names = {row.id: row.name for row in self.rows(schema.MemberRow)}
        for row in self.rows(schema.RequestRow):
            if row.kind == "ReleaseSearch" and not row.answer and (own := self.applied.get(names[row.member_id])):
                search = ReleaseSearch.model_validate_json(self.database.read(blobs.read, [row.body])[row.body])
                found = {name: [own[key] for key in keys if key in own] for name, keys in search.objects.items()}
                answer = {self.found_as: found, "reconcilers": self.reconcilers} if any(found.values()) else {}
                token = self.agents[names[row.member_id]].token
                self.database.write(
                    requests.record_answers, [requests.Answer(token, row.id, {"releases": [], **answer})], True
                )
        super()._answer()


@pytest.fixture
def hub(tmp_path):
    with Hub(f"sqlite:///{tmp_path / 'hub.db'}") as hub:
        yield hub


def accounts(*names):
    return "".join(f"\n---\n{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: '{each}'}}}}\n" for each in names)


def sizes(hub):
    return [len(hub.objects(member)) for member in hub.agents]


@pytest.mark.parametrize(
    ("name", "kept_if"),
    [
        ("{{ . }}", "or $.Release.IsInstall (lookup `v1` `Secret` `default` `absent`)"),
        ("{{ . }}", "or (not $.Values.drop) (eq $.Values.site `a`)"),
        ("{{ . }}-{{ sha256sum $.Values.site }}", "not $.Values.drop"),
    ],
    ids=["lookup", "not on the first member", "named after a digest of the member"],
)
def test_a_large_removal_that_the_trial_does_not_show_is_held_before_any_member_loses_it(
    hub, write_chart, name, kept_if
):
    hub.join(*"abcdefgh")
    account = f"{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: '{name}'}}}}"
    many = "{{ range list `p` `q` `r` }}{{ if " + kept_if + " }}\n---\n" + account + "\n{{ end }}{{ end }}"
    chart, site = write_chart({"many": many, "map": config_map("map", "1")}), {"site": "${MEMBER-CLUSTER-NAME}"}
    hub.place(chart, values=site)

    hub.place(chart, values=site | {"drop": True})

    assert hub.status("app").held_removal and {len(hub.objects(member)) for member in hub.agents} == {4}
    for _ in hub.agents:
        if hub.status("app").held_removal:
            hub.client.confirm("app"), hub.converge()
    assert {len(hub.objects(member)) for member in "bcdefgh"} == {1}


def test_a_chart_that_gains_a_lookup_is_not_said_to_lose_what_that_finds(hub, write_chart):
    hub.join("a")
    hub.live["a", "key"] = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}}
    accounts = "".join(f"\n---\n{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: {each}}}}}" for each in "pq")
    hub.place(write_chart({"many": accounts, "map": config_map("map", "1")}))
    found = "{{ if or .Release.IsInstall (lookup `v1` `Secret` `default` `key`) }}" + accounts + "\n{{ end }}"
    assert hub.place(write_chart({"many": found, "map": config_map("map", "1")})).removal is None
    assert (len(hub.objects("a")), hub.status("app").phase) == (3, "Available")


def test_a_render_with_no_objects_is_held_like_any_other_loss(hub, write_chart):
    hub.join(*"abcdefgh")
    chart = write_chart(
        {"all": "{{ if or (not .Values.drop) (eq .Values.site `a`) }}" + accounts(*"pqrs") + "{{ end }}"}
    )
    hub.place(chart, values=SITE), hub.place(chart, values=SITE | {"drop": True})
    assert hub.status("app").held_removal and sizes(hub) == [4] * 8


def test_what_a_revision_has_taken_already_counts_towards_a_large_removal(hub, write_chart):
    hub.join(*"abcdefgh")
    kept = "{{ if or (not .Values.drop) (has .Values.site (list `a` `b` `c`)) }}" + accounts(*"pqr") + "{{ end }}"
    chart = write_chart({"many": kept, "map": config_map("map", "{{ .Values.drop }}")})
    one_at_a_time = {"strategy": {"rollingUpdate": {"maxUnavailable": 1}}}
    hub.place(chart, one_at_a_time, values=SITE), hub.place(chart, one_at_a_time, values=SITE | {"drop": True})
    assert hub.status("app").held_removal and sum(sizes(hub)) >= 32 - 32 / 4


@pytest.mark.parametrize("confirm", [None, "Large"])
def test_a_few_renames_beside_objects_that_are_named_after_the_member_are_not_held(hub, write_chart, confirm):
    hub.join(*"abcd")
    own, renamed = (
        (f"{each}-{{{{ .Values.site }}}}" for each in "pqrstuvwxy"),
        ("m-{{ .Values.n }}", "n-{{ .Values.n }}"),
    )
    chart, spec = write_chart({"all": accounts(*own, *renamed)}), {"strategy": {"deleteStrategy": {"confirm": confirm}}}
    hub.place(chart, spec, values=SITE | {"n": 1})
    assert not hub.place(chart, spec, values=SITE | {"n": 2}).removal.needs_confirmation
    assert (hub.status("app").held_removal, sizes(hub)) == (None, [12] * 4)


def test_a_member_that_joins_does_not_make_anothers_objects_seem_to_go(hub, write_chart):
    hub.join(*"bcd")
    own = accounts(*(f"{each}-{{{{ .Values.site }}}}" for each in "pqr"))
    hub.place(chart := write_chart({"own": own, "map": config_map("map", "{{ .Values.n }}")}), values=SITE | {"n": 1})
    hub.join("a"), hub.converge()
    assert hub.place(chart, values=SITE | {"n": 2}).removal is None


def test_a_password_that_is_named_after_the_member_is_taken_over_and_the_wait_for_that_runs_no_helm(hub, write_chart):
    hub.join("a", "b")
    data = {"value": base64.b64encode(b"old").decode()}
    live = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key-b", "namespace": "default"}, "data": data}
    hub.applied = {"b": {"/Secret/default/key-b": live}}
    hub.reconcilers = [{"name": "Application argocd/app", "command": "stop it"}]

    def ask_again():
        hub.database.write(lambda txn: txn.enqueue("chart", [1])), hub.converge()

    hub.place(write_chart({"key": secret("key-{{ .Values.site }}", "{{ randAlphaNum 20 }}")}), values=SITE)
    hub.helm_runs(), ask_again()
    assert (hub.helm_runs(), hub.objects("b")) == (0, {})
    hub.reconcilers = []
    ask_again()
    assert hub.objects("b")["key-b"]["data"] == data


def test_a_chart_that_refuses_to_be_installed_over_its_own_objects_is_upgraded_where_a_lost_hub_left_them(
    hub, write_chart
):
    hub.join("a", "b", "c")
    data = {"value": base64.b64encode(b"old").decode()}
    for member in "bc":
        metadata = {"name": f"key-{member}", "namespace": "default"}
        hub.live[member, f"key-{member}"] = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
    hub.applied, hub.found_as = {"b": {"/Secret/default/key-b": hub.live["b", "key-b"]}}, "marked"
    exists = "lookup `v1` `Secret` `default` (print `key-` .Values.site)"
    guard = "{{ if and .Release.IsInstall (" + exists + ") }}{{ fail `installed already` }}{{ end }}"

    hub.place(write_chart({"key": secret("key-{{ .Values.site }}", "{{ randAlphaNum 20 }}") + guard}), values=SITE)

    assert hub.objects("b")["key-b"]["data"] == data
    (failure,) = hub.client.failures()
    assert "installed already" in failure.message and sizes(hub) == [1, 1, 0], "no hub has placed the one on c"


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
    ["kind: Namespace\nmetadata: {name: moves}", "kind: ConfigMap\nmetadata: {name: moves, namespace: other}"],
    ids=["cluster-scoped", "in another namespace"],
)
def test_an_object_stays_for_a_chart_whose_trial_has_nothing_in_its_namespace(hub, write_chart, head):
    hub.join("a", "b")
    hub.live = {(each, "flag"): FLAG for each in "ab"}
    moves = f"\n---\napiVersion: v1\n{head}\n"
    others = [each | {"metadata": each["metadata"] | {"namespace": "other"}} for each in OTHERS]
    hub.apply("old", [*others, yaml.safe_load(moves)]), hub.converge()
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
    assert counts == [2, 2], "one for the whole list, and one for the first placement in it"


def test_an_object_stays_while_a_chart_that_may_want_it_cannot_be_rendered(hub, write_chart):
    hub.join("a", "b")
    hub.live = {("b", "flag"): FLAG}
    hub.place(write_chart({"others": accounts(*"wxyz", "moves")}))
    second_chart(hub, write_chart({"own": config_map("own") + if_flagged("{{ fail `broken` }}")}))
    hub.client.apply(**hub.submitted(write_chart({"others": accounts(*"wxyz")}))), settle(hub)
    assert sizes(hub) == [4, 5] and "cannot be rendered for this member" in list(hub.client.bindings("app"))[1].message
    second_chart(hub, write_chart({"own": config_map("own")})), settle(hub)
    assert sizes(hub) == [4, 4]


def test_a_failed_forecast_is_made_again(hub, write_chart):
    hub.join("a", "b")
    hub.live = {("b", "flag"): FLAG}
    hub.place(write_chart({"others": accounts(*"wxyz", "gone")}))
    second_chart(hub, write_chart({"own": config_map("own") + if_flagged("{{ fail `broken` }}")}))
    hub.client.apply(**hub.submitted(write_chart({"others": accounts(*"wxyz")}))), settle(hub)
    assert sizes(hub) == [4, 5]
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


@pytest.mark.parametrize(
    "files",
    [
        {"values.yaml": b"namespaceOverride: other"},
        {"charts/sub/values.yaml": b"targets:\n- 'other' # not unnamed"},
        {"templates/a.yaml": b'namespace: {{ .Values.where | default "other" }}\nname: unnamed'},
    ],
)
def test_a_chart_mentions_the_namespaces_that_its_files_name(files):
    mentions = Chart({"Chart.yaml": b"{name: a, version: 1.0.0}", **files}).kinds_and_namespaces
    assert "other" in mentions and "unnamed" not in mentions


def numbered(name="{{ $.Values.site }}", kind="ServiceAccount", values="own"):
    head = f"{{apiVersion: v1, kind: {kind}, metadata: {{name: '{name}-{{{{ . }}}}'}}}}"
    return f"{{{{ range until (int .Values.{values}) }}}}\n---\n{head}\n{{{{ end }}}}"


@pytest.mark.parametrize("site", ["${MEMBER-CLUSTER-NAME}", "${MEMBER-CLUSTER-LABEL-KEY-site}"])
def test_the_loss_of_objects_that_are_named_after_the_member_is_told_and_confirmed_whole(hub, write_chart, site):
    hub.join("a", site="north"), hub.join("b", site="south"), hub.join("c", site="west")
    chart = write_chart({"own": numbered(), "map": config_map("map")})
    hub.place(chart, values={"site": site, "own": 8})
    fewer = hub.submitted(chart, values={"site": site, "own": 3})
    diff = hub.client.diff(**fewer)
    assert (diff.removal.object_count, diff.removal.needs_confirmation, diff.notes) == (15, True, [])
    hub.client.apply(**fewer, confirm=diff.removal.id), hub.converge()
    assert (hub.status("app").held_removal, sizes(hub)) == (None, [4] * 3)


@pytest.mark.parametrize("name", ["{{ $.Values.site }}", "{{ sha256sum $.Values.site }}"])
def test_what_the_member_of_the_trial_has_lost_counts_towards_a_large_removal(hub, write_chart, name):
    hub.join("a"), hub.join("b", "c", site="prod")
    chart = write_chart({"own": numbered(name), "map": config_map("one") + config_map("two")})
    for own in (8, 3):
        hub.place(chart, values=SITE | {"own": 8}, memberValues=member_values({"prod": {"own": own}}))
    assert hub.status("app").held_removal and sum(sizes(hub)) >= 30 - 30 / 4


def test_a_small_loss_on_one_member_is_judged_beside_the_whole_fleet(hub, write_chart):
    hub.join("a", site="canary"), hub.join("b", "c")
    chart = write_chart({"own": numbered(), "map": config_map("one") + config_map("two")})
    for own in (8, 2):
        hub.place(chart, values=SITE | {"own": 8}, memberValues=member_values({"canary": {"own": own}}))
    assert (hub.status("app").held_removal, sizes(hub)) == (None, [4, 10, 10])


def test_a_member_that_had_a_trial_of_its_own_is_not_said_to_lose_its_objects(hub, write_chart):
    hub.join("a", "b")
    chart, values = write_chart({"own": numbered(), "map": config_map("map", "{{ .Values.n }}")}), SITE | {"own": 4}
    hub.place(chart, values=values, memberValues=member_values({"b": {"n": 1}}))
    assert hub.place(chart, values=values).removal is None


def test_the_trials_own_config_maps_replace_none_on_other_members(hub, write_chart):
    hub.join("a", "b", "c")
    chart = write_chart({"own": numbered(kind="ConfigMap"), "shared": numbered("shared", "ConfigMap", "shared")})
    hub.place(chart, values=SITE | {"own": 6, "shared": 6})
    assert hub.place(chart, values=SITE | {"own": 6, "shared": 0}).removal.needs_confirmation


def test_a_diff_says_that_members_own_renders_remove_more_than_the_trial_shows(hub, write_chart):
    hub.join("a", "b")
    hub.live["b", "key"] = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}}
    found = "{{ if lookup `v1` `Secret` `default` `key` }}" + numbered("found") + "{{ end }}"
    hub.place(chart := write_chart({"found": found, "map": config_map("map")}), values={"own": 3})
    diff = hub.client.diff(**hub.submitted(chart, values={"own": 0}))
    assert diff.removal is None and "own renders remove 3 objects" in diff.notes[0]


@pytest.mark.parametrize("change", ["other label", "password", "hashed label"])
def test_a_checksum_of_a_password_from_the_install_stays_unless_what_it_stands_for_changes(hub, write_chart, change):
    hub.join("a")
    password = "dig `data` `value` (randAlphaNum 21 | b64enc) (lookup `v1` `Secret` `default` `key`)"
    pod = "{metadata: {annotations: {checksum: '{{ print (" + password + ") .Values.site | sha256sum }}'}}}"
    workload = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {template: " + pod + "}}"
    key = secret("key", "{{ " + password + " | b64dec }}")
    hub.client.update_member("a", MemberPatch(labels={"tier": "old"}))
    values = {key: f"${{MEMBER-CLUSTER-LABEL-KEY-{key}}}" for key in ("site", "tier")}
    hub.place(write_chart({"web": workload, "key": key, "account": accounts("{{ .Values.tier }}")}), values=values)
    before = hub.objects("a")
    hub.live["a", "key"] = before["key"] | ({"data": {"value": "bmV3"}} if change == "password" else {})
    hub.client.update_member("a", MemberPatch(labels={"tier": "new"} | ({"site": "b"} if "hashed" in change else {})))
    hub.converge()
    after = hub.objects("a")
    assert "new" in after and (after["web"] == before["web"]) == (change == "other label")
