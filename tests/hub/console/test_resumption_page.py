"""The page from which a suspension is ended says "nothing" only when that is known."""

from fleet_api.member_requests import PreviewFailure, PreviewResult
from tests.support.hub import config_map

PAGE = "/placements/shop/members/east/resume"


def test_it_promises_no_match_for_what_was_not_compared_or_is_to_be_removed(hub, monkeypatch):
    answer = PreviewResult()
    monkeypatch.setattr("hub.features.interventions.resume_preview.ask_one", lambda *_: answer.model_dump_json())
    hub.add_member("east")
    hub.apply("shop", [config_map("a")])
    hub.converge()
    hub.client.suspend("shop", "east", reason="A hotfix")
    visitor = hub.visitor()
    assert "east matches revision 1" in visitor.read(PAGE)

    answer.failures = [PreviewFailure(kind="ConfigMap", name="a", reason="MemberAPIUnavailable", message="No reply.")]
    page = visitor.read(PAGE)
    assert "could not compare 1 object" in page and "matches revision" not in page and "No differences" not in page

    answer.failures = []
    hub.client.delete("shop")
    hub.converge()
    assert "Resuming lets shop be removed from east" in visitor.read(PAGE)
