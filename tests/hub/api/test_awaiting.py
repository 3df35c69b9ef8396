"""A request for a placement's status that the hub holds until the wait is over."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from fleet_api.errors import ApiError
from fleet_api.models.members import TokenRequest
from hub.api import awaiting
from tests.support.hub import config_map
from tests.support.waiting import eventually


def test_the_answer_comes_with_the_last_report_or_when_the_hold_is_over(hub, monkeypatch):
    east = hub.add_member("east")
    hub.apply("shop", [config_map("a")])
    monkeypatch.setattr(awaiting, "_HOLD_SECONDS", 0.05)
    assert hub.client.await_placement("shop", "applied").status.member_counts.applied == 0

    looks, check_wait = [], awaiting.check_wait
    monkeypatch.setattr(awaiting, "_HOLD_SECONDS", 60)
    monkeypatch.setattr(awaiting, "check_wait", lambda *args: looks.append(args) or check_wait(*args))
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(hub.client.await_placement, "shop", "applied")
        eventually(lambda: looks)
        east.report("shop")
        assert answer.result(30).status.member_counts.applied == 1

    request = TokenRequest(name="private", role="viewer", scope={"placements": ["other"]}, private=True)
    private = hub.client_for(hub.client.create_token(request).token)
    with pytest.raises(ApiError, match="no placement named shop"):
        private.await_placement("shop", "available")
