"""Firefox and the command line sign in to a real `fleethub serve`."""

import json
import sqlite3
import threading
from unittest import mock

import pytest

from tests.hub.console.browser import Browser
from tests.support.command_line import CommandLine, run_cli
from tests.support.fleet import Fleet
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, provider):
    env = {f"FLEETHUB_{name.upper()}": value for name, value in provider.settings.items()}
    with Fleet(tmp_path_factory.mktemp("sso"), env=env) as fleet:
        CommandLine(fleet)("grant", "add", "platform", "--role", "admin", "--claim", "groups=platform")
        provider.add_person("ada", groups=["platform"])
        provider.add_person("eve")
        yield fleet


@pytest.fixture(scope="module")
def browser(fleet):
    browser = Browser(fleet.url)
    yield browser
    browser.driver.quit()


def authorize(browser, name):
    eventually(lambda: browser.driver.find_elements("css selector", "input[name=sub]"))[0].send_keys(name)
    browser.click("button", "Authorize")


def expire_sessions(fleet):
    with sqlite3.connect(fleet.directory / "hub" / "fleethub.db") as database:
        database.execute("UPDATE sessions SET expires_at = expires_at - 12 * 3600")
    database.close()


def test_a_person_signs_in_to_the_console_through_rotation_and_expiry(fleet, browser, provider):
    for _ in range(2):
        browser.open("/access")
        browser.click("a", "Sign in with single sign-on")
        authorize(browser, "ada")
        browser.wait_for_text("#sessions", "ada@example.com")
        expire_sessions(fleet)
        provider.rotate_key()
    browser.open("/access")
    browser.click("a", "Sign in with single sign-on")
    authorize(browser, "ada")
    for label, text in (("Name", "shop"), ("Claims", "groups=shop"), ("Placements", "shop-*")):
        browser.find("input, textarea", label).send_keys(text)
    browser.click("input", "Private")
    browser.click("button", "Add grant")
    browser.wait_for_text("#grants", "viewer private")
    browser.click("a", "Audit trail")
    browser.wait_for_text("#entries", "grants/shop")
    browser.click("button", "Sign out")
    browser.wait_for_text("h1", "Sign in")
    assert browser.take_complaints() == ""


def test_the_command_line_signs_in_through_the_browser(fleet, browser, provider, tmp_path):
    env = {"FLEETHUB_CONTEXT_FILE": str(tmp_path / "context.json"), "FLEETHUB_URL": None, "FLEETHUB_TOKEN": None}

    def login(name, status=0):
        done = threading.Event()

        def visit(url):
            browser.open(url)
            authorize(browser, name)
            done.set()

        with mock.patch("webbrowser.open", visit):
            output = run_cli("login", fleet.url, "--sso", env=env, status=status).output
        assert done.wait(30)
        return output

    assert "no grant gives you access" in login("eve", status=1)
    assert "as ada@example.com (admin)" in login("ada")
    lines = run_cli("audit", "--actor", "eve@example.com", "--since", "1h", "-o", "jsonl", env=env).stdout.splitlines()
    assert [json.loads(line)["outcome"] for line in lines] == ["Refused"]
    expire_sessions(fleet)
    assert "--sso" in run_cli("list", env=env, status=1).output
    provider.rotate_key()
    login("ada")
    assert "platform" in run_cli("session", "list", env=env).stdout
    run_cli("logout", env=env)
    assert not list(fleet.client.sessions())
    login("ada")
    assert "Ended 1 session" in CommandLine(fleet)("session", "end", "ada@example.com").stdout
    run_cli("list", env=env, status=1)
