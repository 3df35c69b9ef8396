"""An approval, a resume and a rollback cover what the page showed, and nothing else."""

import pytest

from fleet_api.errors import ApiError
from fleet_api.models.members import MemberPatch
from tests.support.hub import config_map

pytestmark = pytest.mark.long("postgresql")

_APPROVAL = [{"type": "Approval"}]
_ZONE = {"mergePatch": {"data": {"zone": "${MEMBER-CLUSTER-LABEL-KEY-zone}"}}}
_SPEC = {
    "overrides": [{"resourceSelectors": [{"kind": "ConfigMap"}], "overrideRules": [_ZONE]}],
    "strategy": {
        "stages": [
            {"name": "canary", "labelSelector": {"matchLabels": {"env": "canary"}}},
            {"name": "prod", "beforeStageTasks": _APPROVAL},
        ]
    },
}


def apply(hub, *manifests):
    hub.apply("shop", list(manifests), _SPEC)
    hub.converge()


def roll_out(hub, *manifests):
    apply(hub, *manifests)
    hub.client.approve("shop", "prod")
    hub.converge()


@pytest.fixture
def waiting(hub):
    """Production runs revision 1, and revision 2 waits for its approval."""
    for name in ("canary", "prod"):
        hub.add_member(name, {"env": name, "zone": "a"})
    roll_out(hub, config_map("a", "1"))
    apply(hub, config_map("a", "2"))
    return hub


def create_again(hub):
    hub.client.delete("shop")
    hub.converge()
    roll_out(hub, config_map("a", "1"))
    apply(hub, config_map("a", "other"))


_CHANGES = {
    "a new revision": lambda hub: hub.apply("shop", [config_map("a", "3")], _SPEC),
    "a label that an override reads": lambda hub: hub.client.update_member("prod", MemberPatch(labels={"zone": "b"})),
    "a move to another stage": lambda hub: hub.client.update_member("canary", MemberPatch(labels={"env": "prod"})),
    "a new member": lambda hub: (hub.add_member("more", {"env": "prod", "zone": "a"}), hub.converge()),
    "delete and create": create_again,
}
_PAGES = {"approve": "", "resume": "", "rollback": "/rollback"}


@pytest.mark.parametrize("change", _CHANGES)
@pytest.mark.parametrize("verb", _PAGES)
def test_a_form_is_refused_once_what_it_showed_has_changed(waiting, verb, change):
    visitor, action = waiting.visitor("deployer"), f"/placements/shop/{verb}"
    if verb == "resume":
        waiting.client.pause("shop")
    shown = visitor.form(f"/placements/shop{_PAGES[verb]}", action)

    _CHANGES[change](waiting)
    if verb == "resume":
        waiting.client.pause("shop")

    before = waiting.client.placement("shop")
    assert visitor.submit(action, **shown).status_code == 409
    after = waiting.client.placement("shop")
    assert (after.metadata, after.status.rollout.approvals) == (before.metadata, before.status.rollout.approvals)
    waiting.converge()
    assert visitor.submit(action, **visitor.form(f"/placements/shop{_PAGES[verb]}", action)).is_redirect


def test_a_label_that_nothing_reads_leaves_a_review_standing_and_the_api_checks_one_too(waiting):
    review_id = waiting.status("shop").review_id
    waiting.client.update_member("prod", MemberPatch(labels={"team": "blue"}))
    waiting.client.pause("shop")
    for stale in ({"revision": 1}, {"review_id": "0" * 16}):
        with pytest.raises(ApiError, match="Review"):
            waiting.client.resume("shop", **stale)
    waiting.client.resume("shop", revision=2, review_id=review_id)
    assert waiting.client.approve("shop", "prod", review_id=review_id).revision == 2


def test_an_approval_shows_the_changes_of_a_revision_that_production_never_got(waiting):
    apply(waiting, config_map("a", "2"), config_map("b", "new"))

    diff = waiting.client.stage_diff("shop", "prod")
    [group] = diff.groups
    assert (diff.members, group.members, diff.review_id) == (["prod"], ["prod"], waiting.status("shop").review_id)
    changed, created = group.changes
    assert [(each.before, each.after) for each in changed.fields] == [("1", "2")]
    assert created.manifest["data"]["zone"] == "a"

    visitor = waiting.visitor("deployer")
    assert "/placements/shop/stages/prod" in visitor.read("/placements/shop")
    assert "<del>&#34;1&#34;</del>" in visitor.read("/placements/shop/stages/prod")
    form = visitor.form("/placements/shop/stages/prod", "/placements/shop/approve")
    assert visitor.submit("/placements/shop/approve", **form).is_redirect
    waiting.converge()
    assert not waiting.client.stage_diff("shop", "prod").changed
