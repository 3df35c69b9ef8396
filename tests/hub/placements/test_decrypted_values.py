"""What the hub hides once it is told what SOPS decrypted. The agents are simulated, so they may say anything."""

import json

import pytest

from fleet_api import read_bundle
from fleet_api.errors import ApiError
from fleet_api.masking import MASK
from fleet_api.models.members import TokenRequest
from tests.member_agent.objects import workload
from tests.support.git import placement, write_files
from tests.support.hub import Hub, config_map, secret

VALUE = "hunter2-private"


@pytest.fixture
def hub(tmp_path, age, monkeypatch):
    monkeypatch.setenv("SOPS_AGE_KEY_FILE", str(age.key_file))
    with Hub(f"sqlite:///{tmp_path / 'hub.db'}") as hub:
        hub.add_member("east")
        yield hub


@pytest.fixture
def apply(hub, tmp_path_factory):
    def from_files(files, name="shop"):
        folder = write_files(tmp_path_factory.mktemp("files"), files)
        bundle = read_bundle(folder / "placement.yaml" if "placement.yaml" in files else folder)
        hub.client.apply(name, bundle.manifests, bundle.spec, charts=bundle.charts)
        hub.converge()
        return bundle

    return from_files


def web(*variables):
    manifest = workload("default")
    manifest["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": k, "value": v} for k, v in variables]
    return manifest


def env_of(manifest):
    return manifest["spec"]["template"]["spec"]["containers"][0]["env"]


def shown(hub, **options):
    return {each["metadata"]["name"]: each for each in hub.client.render("shop", "east", **options).manifests}


def test_a_short_value_is_hidden_only_in_the_object_that_it_went_into(hub, apply, age):
    generators = {"configMapGenerator": [{"name": "pin", "envs": ["pin.env"]}]}
    generators["secretGenerator"] = [{"name": "debug", "envs": ["debug.env"]}]
    apply(
        {
            "placement.yaml": placement("shop", sources=[{"kustomize": "k"}]),
            "k/kustomization.yaml": {"resources": ["web.yaml"], **generators},
            "k/web.yaml": web(("LEVEL", "7")),
            "k/pin.env": age.encrypt("PIN=042\n", "dotenv"),
            "k/debug.env": age.encrypt("LEVEL=7\nAPP=web\n", "dotenv"),
        }
    )
    manifests = {each["kind"]: each for each in shown(hub).values()}
    assert manifests["ConfigMap"]["data"] == {"PIN": MASK} and MASK not in str(manifests["Deployment"])


def test_an_export_keeps_each_value_with_its_own_entry_and_stays_hidden(hub, apply, age):
    apply(
        {
            "web.yaml": age.encrypt(
                web(("A", VALUE), ("B", "second-private")), "yaml", "--encrypted-regex=^(value|replicas)$"
            )
        }
    )
    [exported] = hub.client_with("viewer").export("shop").manifests
    assert "private" not in str(exported)
    assert hub.apply("shop", [exported]).result == "Unchanged"

    env_of(exported).reverse()
    hub.apply("shop", [exported], {"revisionHistoryLimit": 1})
    hub.converge()
    assert [each["value"] for each in env_of(shown(hub, show_secrets=True)["web"])] == ["second-private", VALUE]
    assert len(list(hub.client.revisions("shop"))) == 1 and "private" not in str(shown(hub))

    env_of(exported)[0]["name"] = "RENAMED"
    for manifest, cause in ((exported, "no such value"), (shown(hub)["web"], "--show-secrets")):
        with pytest.raises(ApiError, match=cause):
            hub.apply("shop", [manifest])


def test_an_override_is_hidden_in_the_spec_which_can_be_sent_back(hub, apply, age):
    rule = {"mergePatch": {"data": {"token": VALUE, "open": "public"}}}
    spec = placement(
        "shop",
        sources=[{"files": "a.yaml"}],
        overrides=[{"resourceSelectors": [{"kind": "ConfigMap"}], "overrideRules": [rule]}],
    )
    apply({"placement.yaml": age.encrypt(spec, "yaml", "--encrypted-regex=^token$"), "a.yaml": config_map("a")})
    masked = hub.client.placement("shop").spec
    assert masked.overrides[0].override_rules[0].merge_patch == {"data": {"token": MASK, "open": "public"}}
    assert hub.client.apply("shop", [config_map("a")], masked).result == "Unchanged"


def test_what_an_agent_said_is_hidden_once_the_value_turns_out_to_be_secret(hub, apply, age):
    text = f"{'x' * 70} {VALUE}"
    apply({"a.yaml": config_map("a", text)})
    summary = f"/data/value is 'other' on the member and {text!r:.80} on the hub."
    drifted = {"status": "False", "reason": "Drifted", "message": f"ConfigMap default/a differs: {summary}"}
    report = {"applied": drifted, "drift": [{"path": "/data/value", "hubValue": text, "memberValue": "other"}]}
    notices = [{"type": "Repaired", "message": f"ConfigMap default/a was put back: {summary}"}]

    def everything():
        client = hub.client
        lists = [client.resources("shop"), client.events(), client.failures(), client.placements()]
        return str(
            [*map(list, lists), client.placement("shop"), client.resource("shop", next(client.resources("shop")).id)]
        )

    hub.agents["east"].report("shop", extra=report, notices=notices)
    assert "hunter" in everything()
    apply({"a.yaml": age.encrypt(config_map("a", text), "yaml", "--encrypted-regex=^value$")})
    assert hub.status("shop").revision == 1 and "hunter" not in everything()
    hub.agents["east"].report("shop", extra=report, notices=notices)
    assert "hunter" not in everything() and "/data/value is (hidden) on the member" in everything()


def test_conditions_and_evidence_hide_decrypted_values_and_those_of_secrets(hub, apply, age):
    east, quoted = hub.agents["east"], f"{VALUE} and plain-password were refused"
    facts = {"instance": "first", "agentVersion": "2", "kubernetesVersion": "v1.34"}
    east.post("facts", facts)
    encrypted = age.encrypt(config_map("a", VALUE), "yaml", "--encrypted-regex=^value$")
    apply({"a.yaml": encrypted, "web.yaml": web(), "login.yaml": secret("login", "plain-password")})
    east.report("shop", extra={"available": {"status": "False", "reason": "CrashLooping", "message": quoted}})
    event = {"object": "Pod/web-1", "type": "Warning", "reason": "Unhealthy", "message": quoted}
    for request in east.sync().requests:
        east.post(f"requests/{request.id}", {"findings": {"status": {"said": [quoted]}, "events": [event]}})
    evidence = hub.client.evidence("shop", next(hub.client.list_evidence("shop")).id)
    texts = {evidence.message, evidence.events[0].message, *evidence.status["said"]}
    assert texts | {each.message for each in hub.client.failures()} == {f"{MASK} and {MASK} were refused"}


def test_a_private_caller_gets_text_as_it_is_and_an_owner_only_if_it_may_read_that(hub):
    text = "This belongs to placement group 7."
    hub.apply("theirs", [config_map("contested", "1")])
    for value in ("1", text):
        hub.apply("ours", [config_map("contested", "2"), config_map("a", value)])
    hub.converge()

    for readable, owner in ((["ours"], None), (["ours", "theirs"], "theirs")):
        request = TokenRequest(
            name=f"team-{len(readable)}", role="deployer", scope={"placements": readable}, private=True
        )
        team = hub.client_for(hub.client.create_token(request).token)
        assert team.revision_diff("ours", 2).groups[0].changes[0].fields[0].after == text
        failed = [*team.pause("ours").status.failed_placements, *team.resources("ours", name="contested")]
        assert [each.owner for each in (*failed, next(team.failures("ours")).sample)] == [owner] * 3


@pytest.mark.parametrize("source", [{"files": "k/settings.enc"}, {"kustomize": "k"}], ids=["files", "kustomize"])
def test_the_values_of_a_manifest_that_was_encrypted_as_one_text_are_hidden(hub, apply, age, source):
    # sops does that to a file whose extension it does not know.
    apply(
        {
            "placement.yaml": placement("shop", sources=[source]),
            "k/kustomization.yaml": {"resources": ["settings.enc"]},
            "k/settings.enc": age.encrypt(json.dumps(config_map("settings", "private")), "binary"),
        }
    )
    assert list(shown(hub)["settings"]["data"].values()) == [MASK]


def test_a_value_stays_hidden_once_a_members_name_is_put_into_it(hub, apply, age):
    patch = {"op": "add", "path": "/data/url", "value": "https://user:private@${MEMBER-CLUSTER-NAME}.example.com"}
    spec = placement("shop", sources=[{"files": "a.yaml"}])
    spec["spec"]["overrides"] = [
        {"resourceSelectors": [{"kind": "ConfigMap"}], "overrideRules": [{"jsonPatchOverrides": [patch]}]}
    ]
    plain = config_map("settings", "www.example.com")
    apply({"placement.yaml": age.encrypt(spec, "yaml", "--encrypted-regex=^value$"), "a.yaml": plain})
    assert shown(hub)["settings"]["data"] == {**plain["data"], "url": MASK}
    assert shown(hub, show_secrets=True)["settings"]["data"]["url"] == "https://user:private@east.example.com"


def test_a_value_stays_hidden_when_kustomize_takes_a_part_of_it_or_replaces_one(hub, apply, age):
    def copy(source, target, *, take=None, replace=None):
        def field(name, index):
            return {"kind": "ConfigMap", "name": name}, {} if index is None else {"delimiter": ":", "index": index}

        (origin, taken), (select, replaced) = field(source[0], take), field(target[0], replace)
        targets = [{"select": select, "fieldPaths": [f"data.{target[1]}"], "options": replaced}]
        return {"source": {**origin, "fieldPath": f"data.{source[1]}", "options": taken}, "targets": targets}

    plain = config_map("plain") | {"data": {"host": "db", "password": "unset"}}
    encrypted = config_map("encrypted") | {"data": {"dsn": "user:private:HOST"}}
    replacements = [
        copy(("encrypted", "dsn"), ("plain", "password"), take=1),
        copy(("plain", "host"), ("encrypted", "dsn"), replace=2),
    ]
    apply(
        {
            "placement.yaml": placement("shop", sources=[{"kustomize": "k"}]),
            "k/kustomization.yaml": {"resources": ["plain.yaml", "encrypted.yaml"], "replacements": replacements},
            "k/plain.yaml": plain,
            "k/encrypted.yaml": age.encrypt(encrypted, "yaml", "--encrypted-regex=^data$"),
        }
    )
    assert shown(hub, show_secrets=True)["encrypted"]["data"] == {"dsn": "user:private:db"}
    data = {name: each["data"] for name, each in shown(hub).items()}
    assert data == {"plain": {"host": "db", "password": MASK}, "encrypted": {"dsn": MASK}}
