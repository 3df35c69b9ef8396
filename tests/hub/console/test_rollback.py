"""Which revision a rollback offers, and what it says that it will do. The agents are simulated."""

import pytest

from fleet_api.errors import ApiError
from fleet_api.models.gates import FreezeRequest
from tests.support.hub import config_map

PAGE = "/placements/shop/rollback"


@pytest.fixture
def hub(small_hub):
    small_hub.east = small_hub.add_member("east")
    small_hub.apply("shop", [config_map("a", "good")])
    small_hub.converge()
    return small_hub


def fail(hub, value, on_failure="Halt"):
    hub.apply("shop", [config_map("a", value)], {"strategy": {"onFailure": on_failure}})
    hub.east.report("shop", failing={"a": "InvalidManifest"})
    hub.pass_time(601)


def test_after_two_bad_revisions_the_default_is_the_one_before_them(hub):
    fail(hub, "bad"), fail(hub, "worse")
    assert [each.outcome for each in hub.client.revisions("shop")] == ["Failed", "Failed", "Available"]
    assert hub.client.preview_rollback("shop").to == 1
    assert hub.visitor().form(PAGE, PAGE)["to"] == "1"


def test_content_that_was_rolled_back_is_a_default_again_once_it_has_been_available(hub):
    fail(hub, "mended", "Rollback")
    hub.converge(), hub.client.rollback("shop", to=2), hub.converge()
    hub.apply("shop", [config_map("a", "later")])
    assert hub.client.preview_rollback("shop").to == 4


def test_after_an_automatic_rollback_the_page_offers_a_choice_and_the_api_goes_back_no_further(hub):
    fail(hub, "bad", "Rollback")
    hub.converge()
    page = hub.visitor().read(PAGE)
    assert "has the content of revision 1 already" in page and "Revision 2 (Failed)" in page
    assert f'action="{PAGE}"' not in page
    with pytest.raises(ApiError, match="failed and was rolled back"):
        hub.client.rollback("shop")


def test_a_paused_placement_is_not_called_rolled_back_until_its_members_are(hub):
    fail(hub, "bad")
    hub.client.pause("shop")
    visitor = hub.visitor()
    assert "no member goes back until it is resumed" in visitor.read(PAGE)
    visitor.submit(PAGE, **visitor.form(PAGE, PAGE))
    hub.converge()
    page = visitor.read("/placements/shop")
    assert (page.count("no member goes back until it is resumed"), "<strong>Rolled back" in page) == (2, False)

    hub.client.resume("shop"), hub.converge(), hub.client.pause("shop"), hub.converge()
    page = visitor.read("/placements/shop")
    assert ("no member goes back" in page, "<strong>Rolled back" in page) == (False, True)


@pytest.mark.parametrize(("to", "words", "revision"), [(1, "goes through", 4), (2, "waits for", 3)])
def test_the_preview_says_whether_a_freeze_holds_the_rollback(hub, to, words, revision):
    fail(hub, "bad"), fail(hub, "worse")
    hub.client.add_freeze(FreezeRequest(name="sale", reason="The sale"))
    assert f"It {words} the freeze sale on east" in hub.visitor().read(f"{PAGE}?to={to}")
    hub.client.rollback("shop", to=to)
    hub.run_tasks()
    assert hub.east.work("shop").revision == revision
