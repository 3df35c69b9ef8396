"""What a person is told before a suspension ends. The member's answer is simulated."""

import pytest

from fleet_api.errors import ApiError
from fleet_api.member_requests import PreviewFailure, PreviewResult
from fleet_api.models.members import MemberPatch
from fleet_sources.manifests.diff_format import omission_of

pytestmark = pytest.mark.long("postgresql")
WEB = {"group": "apps", "version": "v1", "kind": "Deployment", "namespace": "default", "name": "web"}
REMOVALS = {
    "delete": lambda client: client.delete("shop"),
    "drain": lambda client: client.update_member("east", MemberPatch(draining=True)),
    "remove": lambda client: client.remove_member("east", delete_workloads=True),
}


@pytest.fixture
def preview(fleet, monkeypatch):
    """Suspends a copy. The function previews the end of that, given the failures of the member's dry run."""
    fleet.place(1)
    fleet.client.suspend("shop", "east", reason="A hotfix")
    fleet.converge()

    def preview(*failures):
        answer = PreviewResult(failures=[PreviewFailure(**WEB, message="", **each) for each in failures])
        monkeypatch.setattr("hub.features.interventions.resume_preview.ask_one", lambda *_: answer.model_dump_json())
        return fleet.client.preview_resume("shop", "east")

    return preview


def test_an_object_that_could_not_be_compared_is_not_said_to_match(preview):
    assert preview().answered
    shown = preview({"reason": "MemberAPIUnavailable"})
    assert not shown.answered
    assert "could not compare 1 object" in shown.notes[0]


@pytest.mark.parametrize("removal", REMOVALS)
def test_a_removal_that_waits_for_the_end_is_a_change_and_voids_an_earlier_review(fleet, preview, removal):
    earlier = preview()
    assert not earlier.changed
    REMOVALS[removal](fleet.client)
    fleet.converge()

    shown = preview()
    assert (shown.changed, shown.members_lost) == (True, ["east"])
    with pytest.raises(ApiError, match="has changed since you looked"):
        fleet.client.resume_member("shop", "east", review_id=earlier.review_id)
    fleet.client.resume_member("shop", "east", review_id=shown.review_id)


def test_an_edit_by_hand_after_the_review_voids_it(fleet, preview):
    earlier = preview()
    preview({"reason": "Drifted", "drift": [{"path": "/spec/replicas", "memberValue": 9, "hubValue": 1}]})
    with pytest.raises(ApiError, match="has changed since you looked"):
        fleet.client.resume_member("shop", "east", review_id=earlier.review_id)


def test_a_missing_object_is_not_said_to_be_too_large_to_show(preview):
    [change] = preview({"reason": "Drifted", "drift": [{"path": "/"}]}).groups[0].changes
    assert change.action == "Create" and "no room" not in omission_of(change)
