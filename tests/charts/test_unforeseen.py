"""Charts whose members get other objects than the trial shows. The agents are simulated."""

import base64

import pytest

from fleet_api import MemberPatch
from fleet_api.models.charts import ReleaseSearch
from hub.features.members import requests
from hub.store import blobs, schema
from tests.charts import rendering_hub
from tests.charts.comparison import member_values
from tests.charts.writing import config_map, secret

SITE = {"site": "${MEMBER-CLUSTER-NAME}"}


class Hub(rendering_hub.Hub):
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
