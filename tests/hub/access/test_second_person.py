"""An approval that needs a second person, against each way in which its author might try to give it."""

import json
import subprocess

import pytest

from fleet_api.models.members import TokenRequest
from fleet_api.models.repositories import RepositoryRequest
from fleet_api.waiting import check_wait
from fleet_cli.views.placement import next_steps
from hub.store.schema import BindingRow
from tests.hub.access.test_sign_in import refusal
from tests.support.hub import config_map

pytestmark = pytest.mark.slow


def gated(*, first=(), on_failure=None, **rule):
    task = {"type": "Approval", **rule}
    return {"strategy": {"stages": [*first, {"name": "prod", "beforeStageTasks": [task]}], "onFailure": on_failure}}


TWO = gated(secondPerson=True)


@pytest.fixture
def hub(hub):
    hub.add_member("east")
    hub.grant("shop")
    hub.grant("admins", "admin")
    hub.ada, hub.bob = hub.person("ada", "shop", preferred_username="Ada-L"), hub.person("bob", "shop")
    return hub


def test_the_author_cannot_approve_by_api_console_token_job_or_new_name(hub, provider):
    hub.grant("ci", claims=["sub=repo:*"], issuer=provider.url)
    hub.apply("shop", [config_map("a")], TWO, client=hub.ada.api)
    assert "from a second person" in hub.status("shop").rollout.message
    shown = {"stage": "prod", "gate": "Before", "revision": 1, "review_id": hub.status("shop").review_id}
    assert hub.ada.submit("/placements/shop/approve", **shown).status_code == 403
    assert "Approve revision" not in hub.ada.read("/placements/shop")
    renamed = hub.person("ada", "admins", email="new@example.com").api
    minted = hub.client_for(renamed.create_token(TokenRequest(name="other", role="admin")).token)
    for client in (hub.ada.api, renamed, minted, hub.client, hub.client_for(provider.job_token())):
        assert "403 This approval needs a second person" in refusal(client.approve, "shop", "prod")
    assert hub.agents["east"].work("shop") is None and "Approve revision" in hub.bob.read("/placements/shop")
    assert hub.bob.api.approve("shop", "prod").approved_by == "bob@example.com"
    hub.run_tasks()
    assert hub.agents["east"].work("shop").revision == 1


def test_the_command_line_says_who_can_approve(hub):
    submitted = hub.apply("shop", [config_map("a")], gated(secondPerson=True, approvers=["shop"]), client=hub.ada.api)
    placement, who = hub.ada.api.placement("shop"), "a second person with the grant shop"
    [step] = map(str, next_steps(placement))
    assert f"For {who} to approve:" in step and "To approve" not in step
    assert f"stage prod from {who}" in check_wait(submitted, placement, "applied").message


def test_whoever_is_behind_a_token_a_job_or_a_rollback_is_an_author_too(hub, provider):
    hub.grant("ci", claims=["sub=repo:*"], issuer=provider.url)
    root = hub.person("root", "admins").api
    minted = hub.client_for(root.create_token(TokenRequest(name="mine", role="deployer")).token)
    job = hub.client_for(provider.job_token(actor="ada-l"))
    for value, (author, person) in enumerate(((minted, root), (job, hub.ada.api), (minted, root))):
        hub.apply("shop", [config_map("a", str(value))], TWO, client=author)
        assert "is an author" in refusal(person.approve, "shop", "prod")
    hub.bob.api.rollback("shop", to=2)
    assert all("is an author" in refusal(each.api.approve, "shop", "prod") for each in (hub.ada, hub.bob))
    root.approve("shop", "prod")
    hub.apply("shop", [config_map("a", "0")], TWO)
    assert "is an author" in refusal(root.approve, "shop", "prod")


def test_an_automatic_rollback_keeps_its_authors(hub):
    spec = gated(secondPerson=True, on_failure="Rollback")
    hub.apply("shop", [config_map("a")], spec, client=hub.ada.api)
    hub.bob.api.approve("shop", "prod")
    hub.converge()
    hub.apply("shop", [config_map("a", "2")], spec, client=hub.bob.api)
    hub.ada.api.approve("shop", "prod")
    hub.run_tasks()
    hub.agents["east"].report("shop", failing={"a": "Invalid"})
    hub.pass_time(700)
    assert next(hub.client.revisions("shop")).author == "fleethub"
    assert all("is an author" in refusal(each.api.approve, "shop", "prod") for each in (hub.ada, hub.bob))


def test_the_rule_cannot_be_dropped_sidestepped_or_met_in_advance(hub):
    ada, root, content = hub.ada.api, hub.person("root", "admins").api, [config_map("a")]
    hub.apply("shop", content, gated(), client=ada)
    ada.pause("shop")
    ada.approve("shop", "prod")
    hub.apply("shop", content, TWO, client=ada)
    assert hub.status("shop").rollout.approvals == []
    for spec in ({}, gated(), gated(secondPerson=True, first=[{"name": "all"}])):
        assert "403 This loosens" in refusal(hub.apply, "shop", content, spec, client=ada)
    assert "an admin must delete" in refusal(ada.delete, "shop")
    content = [config_map("a", "2")]
    assert "no change to the content" in refusal(hub.apply, "shop", content, {}, client=root)
    hub.apply("shop", content, TWO, client=root)
    assert "ask another admin" in refusal(hub.apply, "shop", content, {}, client=root)
    hub.apply("shop", content, {})


def test_only_the_named_grants_approve(hub):
    spec = gated(approvers=["release"])
    assert "no such grant" in hub.apply("shop", [config_map("a")], spec).notes[0]
    hub.grant("release")
    assert all("needs the grant release" in refusal(each.approve, "shop", "prod") for each in (hub.client, hub.bob.api))
    hub.person("cy", "shop", "release").api.approve("shop", "prod")


def test_a_commits_author_cannot_approve_it_and_no_commit_removes_the_rule(hub, tmp_path):
    folder = tmp_path / "fleet"
    (folder / "shop").mkdir(parents=True)

    def commit(spec):
        placement = {"apiVersion": "fleethub/v1", "kind": "Placement", "metadata": {"name": "shop"}, "spec": spec}
        (folder / "shop" / "placement.yaml").write_text(json.dumps(placement))
        (folder / "shop" / "a.json").write_text(json.dumps(config_map("a")))
        git = ["git", "-C", folder, "-c", "user.name=A. L.", "-c", "user.email=Ada@example.com"]
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Change", "--no-gpg-sign"]):
            subprocess.run([*git, *words], check=True)

    commit(TWO)
    hub.client.add_repository(RepositoryRequest(name="fleet", url=str(folder)))
    hub.run_tasks()
    assert "is an author" in refusal(hub.ada.api.approve, "shop", "prod")
    commit({})
    hub.client.sync_repository("fleet")
    hub.run_tasks()
    assert "This loosens" in hub.client.repository("fleet").placements[0].message
    assert [each.outcome for each in hub.client.audit(actor="repo/fleet")] == ["Refused", "Succeeded"]
    hub.bob.api.approve("shop", "prod")


@pytest.mark.parametrize("decoy", [False, True])
def test_a_rollback_to_what_only_an_earlier_stage_ran_still_needs_the_second_person(hub, decoy):
    hub.add_member("dev", {"env": "dev"})
    everywhere = gated(secondPerson=True, first=[{"name": "dev", "labelSelector": {"matchLabels": {"env": "dev"}}}])
    only_dev = {**everywhere, "policy": {"placementType": "PickFixed", "clusterNames": ["dev"]}}

    def apply(value, spec):
        hub.apply("shop", [config_map("a", value)], spec, client=hub.ada.api)
        hub.converge()

    def roll_back(to):
        hub.ada.api.rollback("shop", to=to)
        hub.converge()
        return {row.revision for row in hub.rows(BindingRow)}

    apply("reviewed", everywhere)
    hub.bob.api.approve("shop", "prod")
    hub.converge()
    apply("unreviewed", only_dev)
    hub.ada.api.confirm("shop"), hub.converge()
    apply("decoy", everywhere)
    if decoy:
        hub.bob.api.approve("shop", "prod")
        hub.run_tasks()
    assert roll_back(2) == {4, 3 if decoy else None}
    assert "from a second person" in hub.status("shop").rollout.message
    assert roll_back(1) == {5}


def test_a_rollback_to_content_from_before_the_first_approval_needs_the_second_person_too(hub):
    hub.apply("shop", [config_map("a")])
    hub.converge()
    hub.apply("shop", [config_map("a", "2")], TWO, client=hub.ada.api)
    hub.bob.api.approve("shop", "prod")
    hub.run_tasks()
    hub.ada.api.rollback("shop")
    hub.run_tasks()
    assert hub.agents["east"].work("shop").revision == 2
    hub.bob.api.approve("shop", "prod")
    hub.run_tasks()
    assert hub.agents["east"].work("shop").revision == 3
