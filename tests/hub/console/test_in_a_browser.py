"""Headless Chromium on a real `fleethub serve`. The agents are simulated: they speak HTTP, and have no cluster."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from fleet_api.client import Client
from fleet_api.models.members import MemberRequest, TokenRequest
from fleet_api.reasons import Reason
from fleet_api.spec.placement import PlacementSpec
from tests.support.fleet import Fleet
from tests.support.hub import SimulatedAgent, config_map
from tests.support.waiting import eventually

_MARKUP = "<img src=x onerror=document.title='run'><b>bold</b>"
expect.set_options(timeout=30_000)


class _Hub(Fleet):
    """With what a simulated agent asks of its hub."""

    def client_for(self, token):
        return Client(self.url, token)

    def run_tasks(self):
        """The hub's own worker runs them."""

    def join(self, name, labels):
        token = self.client.add_member(MemberRequest(name=name, labels=labels)).token
        agent = SimulatedAgent(self, token, cluster_uid=name)
        agent.sync()
        return agent

    def apply(self, name, value="1", **spec):
        self.client.apply(name, [config_map(f"{name}-settings", value)], PlacementSpec.model_validate(spec))


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with _Hub(tmp_path_factory.mktemp("console"), env={"FLEETHUB_LEASE_SECONDS": "3600"}) as hub:
        hub.east = hub.join("east", {"env": "canary", "note": _MARKUP})
        hub.west = hub.join("west", {"env": "prod"})
        yield hub


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    assert program, "These tests need chromium or google-chrome on the PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, hub):
    """Signed in, at the overview. A script error or a breach of the content policy fails the test."""
    with browser.new_context(base_url=hub.url, viewport={"width": 1280, "height": 500}) as context:
        page, complaints = context.new_page(), []
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and complaints.append(line.text))
        page.clock.install()
        _sign_in(page, hub.token)
        yield page
        assert not complaints


def _sign_in(page, token):
    page.goto("/sign-in")
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Fleet overview")).to_be_visible()


def _updates_until(page, check):
    """Skip the waits between live updates."""
    eventually(lambda: page.clock.fast_forward(15_000) or page.wait_for_timeout(100) or check())


def _report(agent, placement, revision=1, **outcome):
    eventually(lambda: (work := agent.work(placement)) and work.revision == revision)
    agent.report(placement, **outcome)


def test_two_clicks_lead_from_the_overview_to_the_cause_and_a_third_retries(page, hub):
    hub.apply("shop")
    _report(hub.east, "shop")
    _report(hub.west, "shop", failing={"shop-settings": "AdmissionDenied"}, cause=_MARKUP)
    page.reload()

    page.get_by_role("link", name="shop on west: Failed").click()
    page.get_by_role("link", name="ConfigMap default/shop-settings").click()

    cause = page.locator("#cause")
    for words in ("AdmissionDenied", f"refused: {_MARKUP}", Reason.ADMISSION_DENIED.remedy):
        expect(cause).to_contain_text(words)
    assert page.locator("main img, main b").count() == 0
    page.get_by_role("button", name="Retry on west").click()
    expect(page.get_by_role("status")).to_contain_text("Trying again")
    eventually(lambda: hub.west.work("shop").retry == 1)
    hub.west.report("shop")
    _updates_until(page, lambda: cause.count() == 0 and "Available" in page.locator("#heading").inner_text())

    page.goto("/members/east")
    expect(page.get_by_text(f"note={_MARKUP}")).to_be_visible()


def test_a_stage_is_approved_from_the_page(page, hub):
    canary = {"name": "canary", "labelSelector": {"matchLabels": {"env": "canary"}}}
    prod = {"name": "prod", "labelSelector": {"matchLabels": {"env": "prod"}}}
    hub.apply("staged", strategy={"stages": [{**canary, "afterStageTasks": [{"type": "Approval"}]}, prod]})
    page.goto("/placements/staged")
    _report(hub.east, "staged")
    approve = page.get_by_role("button", name="Approve revision 1")
    _updates_until(page, approve.count)
    assert hub.west.work("staged") is None

    approve.click()

    expect(page.locator("#stages")).to_contain_text("Approved to go on by admin")
    eventually(lambda: hub.west.work("staged"))


def test_pausing_resuming_and_rolling_back_after_a_look_at_the_changes(page, hub):
    hub.apply("blog", "good")
    hub.apply("blog", "bad")
    page.goto("/placements/blog")
    page.get_by_role("button", name="Pause", exact=True).click()
    eventually(lambda: hub.client.placement("blog").status.phase == "Paused")
    page.get_by_role("button", name="Resume", exact=True).click()

    page.get_by_role("link", name="Roll back…").click()
    expect(page.locator("del")).to_have_text('"bad"')
    expect(page.locator("ins")).to_have_text('"good"')
    assert hub.client.placement("blog").status.revision == 2
    page.get_by_role("button", name="Roll back to revision 1").click()

    expect(page.get_by_role("status")).to_contain_text("Revision 3 goes back")
    assert hub.client.render("blog", "east").manifests[0]["data"] == {"value": "good"}


def test_live_updates_keep_typed_text_scroll_and_the_focus_of_a_row_that_moves(page, hub):
    for name in ("live-a", "live-b"):
        hub.apply(name)
        for agent in (hub.east, hub.west):
            _report(agent, name)
    page.goto("/?placement=live")
    page.keyboard.press("/")
    page.keyboard.press("End")
    page.keyboard.type("-half typed")
    page.get_by_role("link", name="live-b", exact=True).focus()
    for key in ("ArrowRight", "ArrowRight", "ArrowUp", "ArrowDown"):
        page.keyboard.press(key)
    expect(page.get_by_role("link", name="live-b on west: Available")).to_be_focused()
    page.mouse.wheel(0, 1000)
    eventually(lambda: page.evaluate("scrollY"))

    hub.west.report("live-b", failing={"live-b-settings": "Forbidden"})

    _updates_until(page, lambda: page.locator(".grid tbody th").all_inner_texts() == ["live-b", "live-a"])
    expect(page.get_by_role("link", name="live-b on west: Failed")).to_be_focused()
    expect(page.locator(".grid th.member")).to_have_text(["west", "east"])
    expect(page.get_by_label("Placement name")).to_have_value("live-half typed")
    assert page.evaluate("scrollY") > 0


def test_an_open_page_says_when_it_is_out_of_date_and_signs_out_with_its_token(page, hub):
    _sign_in(page, hub.client.create_token(TokenRequest(name="guest")).token)
    page.context.set_offline(True)
    _updates_until(page, page.get_by_text("Out of date").count)
    page.context.set_offline(False)
    hub.client.revoke_token("guest")
    _updates_until(page, lambda: page.url.endswith("/sign-in"))


def test_the_theme_follows_the_system_until_one_is_chosen(page):
    def background():
        return page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.get_by_role("button", name="Theme: system").click()
    page.reload()
    assert background() == light
