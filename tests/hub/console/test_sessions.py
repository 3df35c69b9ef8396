import time
from unittest import mock

from fleet_api.models.members import MemberRequest
from tests.support.hub import ADMIN_TOKEN, config_map


def test_signing_in_leads_back_to_the_page_that_was_asked_for_and_never_to_another_site(small_hub):
    visitor = small_hub.stranger()
    assert visitor.get("/").headers["location"] == "/sign-in"
    form = visitor.read(visitor.get("/members?search=a").headers["location"])
    assert 'name="next" value="/members?search=a"' in form

    assert visitor.sign_in(f" {ADMIN_TOKEN}\n", next="/members?search=a").headers["location"] == "/members?search=a"
    for elsewhere in ("https://a.invalid/", "//a.invalid", "/\\a.invalid", "/\t/a.invalid", "/\r\nX: y", "a.invalid"):
        assert visitor.sign_in(next=elsewhere).headers["location"] == "/"
        assert visitor.submit("/delivery/resume", back=elsewhere).headers["location"] == "/"


def test_the_cookie_hides_the_token_and_is_secure_over_https(small_hub):
    plain = small_hub.stranger().sign_in().headers["set-cookie"]
    assert "HttpOnly" in plain and "SameSite=lax" in plain
    assert "Secure" not in plain and ADMIN_TOKEN not in plain
    assert "Secure" in small_hub.stranger(base_url="https://hub.test").sign_in().headers["set-cookie"]
    proxied = small_hub.stranger()
    proxied.headers["X-Forwarded-Proto"] = "https"
    assert "Secure" in proxied.get("/sign-in").headers["set-cookie"]


def test_a_session_works_on_another_replica_and_ends_with_its_token(small_hub, open_hub):
    small_hub.apply("shop", [config_map("a")])
    visitor = small_hub.visitor("deployer")
    with open_hub(str(small_hub.database.engine.url), small_hub.keys) as replica:
        elsewhere = replica.stranger()
        elsewhere.cookies = visitor.cookies
        assert elsewhere.post(
            "/placements/shop/pause", data={"csrf_token": visitor.csrf_token(), "back": "/events"}
        ).is_redirect
        assert visitor.name in elsewhere.read("/")
        small_hub.client.revoke_token(visitor.name)
        assert elsewhere.get("/").headers["location"] == "/sign-in"


def test_a_session_ends_after_twelve_hours_on_signing_out_or_when_its_cookie_is_damaged(small_hub):
    visitor = small_hub.visitor()
    cookie = visitor.cookies["fleethub_session"]
    with mock.patch("hub.console.session.time", time=lambda: time.time() + 12 * 3600):
        assert visitor.get("/").is_redirect
    assert visitor.submit("/sign-out").headers["location"] == "/sign-in"
    assert visitor.get("/").is_redirect
    assert small_hub.stranger().get("/", headers={"Cookie": f"fleethub_session={cookie}"}).is_redirect
    for damaged in (
        "",
        "x",
        "%%%",
        cookie[:8],
        cookie[:30],
        cookie[:-4],
        cookie[::-1],
        visitor.cookies["fleethub_sign_in"],
    ):
        assert small_hub.stranger().get("/", headers={"Cookie": f"fleethub_session={damaged}"}).is_redirect


def test_signing_out_ends_every_copy_of_that_cookie_and_no_other_use_of_its_token(hub):
    leaving, staying = hub.stranger(), hub.stranger()
    leaving.sign_in(), staying.sign_in()
    cookie = leaving.cookies["fleethub_session"]
    leaving.submit("/sign-out")
    for copy in (cookie, f"{cookie}=", f"{cookie[:5]}.{cookie[5:]}"):
        assert hub.stranger().get("/", headers={"Cookie": f"fleethub_session={copy}"}).is_redirect
    assert "Fleet overview" in staying.read("/")
    assert leaving.sign_in().is_redirect and "Fleet overview" in leaving.read("/")


def test_sign_in_refuses_wrong_tokens_and_large_bodies(small_hub):
    visitor = small_hub.stranger()
    agent_token = small_hub.client.add_member(MemberRequest(name="east")).token
    for token, status, words in (
        ("wrong\x00é", 401, "unknown, expired or revoked"),
        (agent_token, 403, "only its agent can use"),
        ("x" * 20_000, 413, "larger than 16 KiB"),
    ):
        reply = visitor.sign_in(token)
        assert (reply.status_code, words in reply.text, token in reply.text) == (status, True, False)
    assert "fleethub_session" not in visitor.cookies


def test_a_script_reads_pages_with_a_bearer_token_and_cannot_post(small_hub):
    script = small_hub.stranger()
    script.headers["Authorization"] = f"Bearer {ADMIN_TOKEN}"
    assert "Fleet overview" in script.read("/")
    assert script.post("/failures/retry").headers["location"] == "/sign-in"
    assert script.get("/", headers={"Authorization": "Bearer wrong"}).status_code == 401


def test_every_form_needs_its_own_proof_and_to_come_from_this_site(small_hub):
    small_hub.apply("shop", [config_map("a")])
    visitor, other = small_hub.visitor(), small_hub.visitor()
    steering = [f"/placements/shop/{verb}" for verb in ("approve", "pause", "resume", "rollback")]
    before = len(list(small_hub.client.events()))
    for path in (*steering, "/failures/retry", "/delivery/resume", "/sign-out", "/sign-in"):
        page = path if path == "/sign-in" else "/events"
        for csrf_token, site in (
            ("", "same-origin"),
            ("é", "same-origin"),
            (other.csrf_token(page), "same-origin"),
            (visitor.csrf_token(page), "cross-site"),
            (visitor.csrf_token(page), "same-site"),
        ):
            reply = visitor.post(
                path, data={"csrf_token": csrf_token, "token": ADMIN_TOKEN}, headers={"Sec-Fetch-Site": site}
            )
            assert reply.status_code == 403 and "nothing was done" in reply.text, path
    assert len(list(small_hub.client.events())) == before
    assert visitor.name in visitor.read("/")
