"""A render is what Helm gives, however a chart spells what it reads. Helm is real, and the members are simulated."""

import contextlib
import json
from threading import current_thread, main_thread

import pytest

from fleet_api.models.members import MemberPatch
from hub.features.charts.helm import process
from tests.charts.rendering_hub import ALARMS, CORE, RANDOM, Hub
from tests.charts.test_fetching import behind_a_password
from tests.charts.writing import config_map, secret
from tests.support.command_line import run_cli
from tests.support.hub import config_map as plain_config_map

# Neither is found by searching the text for "lookup" or "Capabilities".
HIDDEN_LOOKUP = '{{ tpl (print "{{ dig `data` `x` `none` (look" "up `v1` `Secret` `n` `db`) }}") . }}'
HIDDEN_CAPABILITIES = '(index . (print "Capa" "bilities"))'
SITE = {"site": "${MEMBER-CLUSTER-LABEL-KEY-site}"}


@pytest.fixture
def hub(tmp_path):
    with Hub(f"sqlite:///{tmp_path / 'hub.db'}") as hub:
        yield hub


def relabel(hub, site):
    hub.client.update_member("a", MemberPatch(labels={"site": site})), hub.converge()


@pytest.mark.parametrize("stamp", ["r{{ .Release.Revision }}", 'r{{ get .Release (print "Rev" "ision") }}'])
def test_each_member_sees_its_own_revision_of_the_release(hub, write_chart, stamp):
    hub.join("a", "b", site="same")
    chart = write_chart({"map": config_map("map", "{{ tpl .Values.stamp . }}")})
    hub.place(chart, values={"stamp": stamp, "n": 1})
    hub.place(chart, values={"stamp": stamp, "n": 2})
    hub.join("c", site="same"), hub.converge()
    hub.place(chart, values={"stamp": stamp, "n": 3})
    assert hub.values("map") == {"a": "r3", "b": "r3", "c": "r2"}


def test_a_lookup_that_no_text_shows_reaches_the_member(hub, write_chart):
    hub.join("a")
    hub.live = {("a", "db"): {"apiVersion": "v1", "kind": "Secret", "data": {"x": "live"}}}

    hub.place(write_chart({"map": config_map("map", HIDDEN_LOOKUP)}))

    assert hub.values("map") == {"a": "live"}


def test_a_new_api_or_version_is_followed_however_the_chart_reads_it(database_url, write_chart):
    seen = '{{ $c.APIVersions.Has (print .Values.group "/" "v1") }} {{ $c.KubeVersion.Minor }}'
    chart = write_chart({"key": RANDOM, "map": config_map("map", f"{{{{ $c := {HIDDEN_CAPABILITIES} }}}}{seen}")})
    with Hub(database_url) as hub:
        hub.join("a")
        hub.place(chart, values={"group": "alarms.example.com"})
        key = hub.values("key")
        assert hub.values("map") == {"a": "false 34"}

        hub.facts("a", CORE | ALARMS), hub.converge()
        assert hub.values("map") == {"a": "true 34"}
        hub.facts("a", CORE | ALARMS, "v1.35.0"), hub.converge()
        assert (hub.values("map"), hub.values("key")) == ({"a": "true 35"}, key)


def test_an_api_that_the_chart_ignores_changes_nothing_and_like_members_share_the_check(hub, write_chart):
    hub.join(*"abcdef", site="same")
    once = f'{{{{ if not (lookup "v1" "Secret" "default" "key") }}}}{config_map("first")}{{{{ end }}}}'
    hub.place(write_chart({"once": once, "map": config_map("map")}))
    hub.live = {(name, "key"): {"apiVersion": "v1", "kind": "Secret"} for name in hub.agents}
    generations = [agent.work("app").generation for agent in hub.agents.values()]
    hub.helm_runs()

    for agent in hub.agents.values():
        facts = {"agentVersion": "1", "kubernetesVersion": "v1.34.3", "apis": CORE | ALARMS}
        agent.post("facts", {"instance": "first", **facts})
    hub.run_tasks()

    assert [agent.work("app").generation for agent in hub.agents.values()] == generations
    assert hub.helm_runs() <= 2 and hub.status("app").phase == "Available"


@pytest.mark.parametrize(
    "mixed",
    [
        "db://app:{{ randAlphaNum 20 }}@{{ .Values.site }}",
        "{{ print (randAlphaNum 20) .Values.site | sha256sum }}",
        '{{ (genSelfSignedCert "web" nil (list .Values.site) 1).Cert | b64enc }}',
    ],
)
def test_a_field_that_mixes_a_generated_value_with_a_new_label_is_refused_by_name(hub, write_chart, mixed):
    hub.join("a")
    hub.place(chart := write_chart({"key": secret("key", mixed)}), values=SITE)
    before = hub.values("key")

    relabel(hub, "moved")

    assert hub.values("key") == before
    message = next(hub.client.bindings("app")).message
    assert "/data/value of Secret default/key mixes a generated value" in message
    hub.place(chart, values=SITE | {"again": True})
    assert hub.values("key") != before and hub.status("app").phase == "Available"


def test_generated_values_that_do_not_read_the_label_stay(hub, write_chart):
    hub.join("a")
    made = '{{ $ca := genCA "ca" 1 }}{{ (genSignedCert "web" nil (list "now (or) |") 1 $ca).Cert | b64enc }}'
    made += ' {{ uuidv4 }} {{ 9 | randAlpha }} {{ now | unixEpoch }} {{ htpasswd "a" "b" }} {{ tpl .Values.t . }}'
    chart = write_chart({"key": secret("key", made), "map": config_map("map", "{{ .Values.site }}")})
    hub.place(chart, values=SITE | {"t": "{{ randInt 0 999999 }}"})
    key = hub.values("key")

    relabel(hub, "moved")

    assert (hub.values("map"), hub.values("key")) == ({"a": "moved"}, key)


def test_a_revision_that_changes_nothing_for_helm_keeps_generated_values(hub, write_chart):
    hub.join("a")
    chart = write_chart({"key": RANDOM, "map": config_map("map", "{{ .Release.Revision }}")})
    hub.place(chart)
    key = hub.values("key")

    rule = {"mergePatch": {"metadata": {"labels": {"a": "b"}}}}
    hub.place(chart, {"overrides": [{"resourceSelectors": [{"kind": "ConfigMap"}], "overrideRules": [rule]}]})

    assert (hub.values("map"), hub.values("key")) == ({"a": "2"}, key)
    hub.client.apply(**hub.submitted(chart) | {"manifests": [plain_config_map("beside")]}), hub.converge()
    assert (hub.values("map"), hub.values("key")) == ({"a": "3"}, key)


@pytest.mark.parametrize("rule", [lambda ref: ref, lambda ref: {"oneOf": [ref, {"type": "integer"}]}])
def test_a_schema_that_refers_to_an_address_is_placed_and_nothing_is_fetched(hub, write_chart, tmp_path, rule):
    hub.join("a")
    # Helm would fail on the 401, if it asked.
    with behind_a_password(tmp_path) as address:
        schema = {"$schema": f"http://{address}/meta", "properties": {"n": rule({"$ref": f"http://{address}/n.json"})}}
        chart = write_chart({"map": config_map("map", "{{ .Values.n }}")}, **{"values.schema.json": json.dumps(schema)})
        result = hub.place(chart, values={"n": 2})
    assert hub.values("map") == {"a": "2"}
    assert any("values.schema.json" in note and "not checked" in note for note in result.notes)


def test_the_rest_of_such_a_schema_still_holds(hub, write_chart):
    schema = {"properties": {"a": {"$ref": "other.json"}, "n": {"type": "integer"}}}
    with pytest.raises(Exception, match="want integer"):
        hub.place(write_chart({"map": config_map("map")}, **{"values.schema.json": json.dumps(schema)}), set=["n=x"])


def test_the_command_line_renders_nothing_for_a_hub_without_helm(hub, write_chart, monkeypatch):
    def no_helm():
        raise process.HelmMissingError("helm is not on the PATH. Install fleethub[local].")

    monkeypatch.setattr("fleet_cli.commands.apply.connect", lambda: contextlib.nullcontext(hub.client))
    # Only the hub's thread lacks it.
    find = process._find_helm
    monkeypatch.setattr(process, "_find_helm", lambda: find() if current_thread() is main_thread() else no_helm())

    refused = run_cli("apply", "app", "--helm", write_chart({"key": RANDOM}), status=1)

    assert "fleethub[local]" in refused.output and not list(hub.client.placements())
