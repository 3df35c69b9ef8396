"""The agent's parts that need no API server: scrubbing, backoff, throttling, flags and its documentation."""

import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from fleet_api import limits
from fleet_api.identity import Identity
from fleet_api.protocol import WorkResource
from fleet_api.reasons import Reason
from member_agent.apply.failures import failed
from member_agent.apply.field_sets import remove_dropped
from member_agent.apply.marker import Fence
from member_agent.apply.ordering import is_unused_crd
from member_agent.apply.result import KnownObject, ObjectResult
from member_agent.apply.scrubbing import scrub
from member_agent.cluster.api import KubeApi, KubeError
from member_agent.reconcile.lease import Lease, NewerMarker, claim_instance
from member_agent.reconcile.resource_state import NEVER, ResourceState
from tests.member_agent.objects import b64, secret
from tests.support.fleet import run_command

_DOCS = Path(__file__).resolve().parents[2] / "docs"


@pytest.mark.parametrize(
    "quoted",
    ['s3cr"et\nsecond line', b64('s3cr"et\nsecond line'), r"s3cr\"et\nsecond line", "second line", "[115 51 99 114]"],
)
def test_a_secret_value_is_hidden_in_each_form_in_which_it_is_quoted(quoted):
    assert scrub(f"denied: {quoted}!", [secret("a", data={"key": b64('s3cr"et\nsecond line')})]) == "denied: (hidden)!"


def test_a_short_secret_value_is_hidden_without_wrecking_the_message():
    assert scrub('data.a has value "a"', [secret("a", data={"a": b64("a")})]) == 'data.a has value "(hidden)"'


def test_only_our_dropped_fields_are_removed_from_a_merged_object():
    live = {
        "metadata": {"labels": {"ours": "1", "theirs": "2"}, "finalizers": ["ours", "theirs"]},
        "ports": [{"port": 1, "protocol": "TCP", "probe": {"a": 1, "default": 2}}, {"port": 2, "protocol": "TCP"}],
    }
    first, second = (f'k:{{"port":{port},"protocol":"TCP"}}' for port in (1, 2))
    before = {
        "f:metadata": {"f:labels": {"f:ours": {}}, "f:finalizers": {'v:"ours"': {}}},
        "f:ports": {first: {".": {}, "f:port": {}, "f:probe": {"f:a": {}}}, second: {".": {}, "f:port": {}}},
    }

    remove_dropped(live, before, {"f:ports": {first: {".": {}, "f:port": {}}}})

    assert live == {
        "metadata": {"labels": {"theirs": "2"}, "finalizers": ["theirs"]},
        "ports": [{"port": 1, "protocol": "TCP"}],
    }


def _pauses(reason, count, **fields):
    placed = ResourceState.of(WorkResource(id=1, kind="ConfigMap", name="a", digest="d"))
    pauses = []
    for _ in range(count):
        placed.set_result(ObjectResult(failed(reason, ""), KnownObject(), **fields), now=100)
        pauses.append(placed.due - 100)
    return placed, pauses


def test_backoff_doubles_with_jitter_up_to_a_limit_and_ends_with_any_change():
    placed, pauses = _pauses(Reason.QUOTA_EXCEEDED, 10)
    expected = [0.5, 1, 2, 4, 8, 16, 30, 30, 30, 30]
    assert all(0.75 * each <= pause <= 1.25 * each for pause, each in zip(pauses, expected, strict=True))
    assert len(set(pauses)) == 10

    placed.update(placed.resource, options_changed=False, retried=False)
    assert (placed.due, placed.attempts) == (0, 0)


def test_backoff_honours_retry_after():
    assert _pauses(Reason.MEMBER_API_UNAVAILABLE, 1, retry_after=120)[1] == [120]


def test_a_permanent_failure_waits_for_a_retry():
    placed, _ = _pauses(Reason.INVALID_MANIFEST, 1)
    placed.update(placed.resource, options_changed=False, retried=False)
    assert placed.due == NEVER

    placed.update(placed.resource, options_changed=False, retried=True)
    assert placed.due == 0


def test_a_marker_from_newer_work_stops_all_writing_until_the_hub_has_caught_up():
    lease = Lease(Fence())
    lease.renew(Fence(1, 5), NEVER)
    assert lease.fence(Fence(1, 4)) == Fence(1, 5) and lease.may_write

    with pytest.raises(NewerMarker) as newer:
        lease.fence(Fence(1, 6))
    lease.observe(newer.value.fence)
    lease.renew(Fence(1, 5), NEVER)
    assert lease.seen == Fence(1, 6) and not lease.may_write

    lease.renew(Fence(2, 0), NEVER)
    assert lease.may_write


@pytest.mark.parametrize(
    ("spec", "unused"), [({"names": {"kind": "Widget"}}, False), ({"names": {"kind": "Gadget"}}, True), ("text", True)]
)
def test_a_crd_that_no_resource_waits_for_goes_after_the_others(spec, unused):
    crd = Identity("apiextensions.k8s.io", "CustomResourceDefinition", "", "things.example.com")
    assert is_unused_crd(crd, json.dumps({"spec": spec}).encode(), {("example.com", "Widget")}) == unused


def test_two_live_agents_never_share_a_name(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert claim_instance("same") != claim_instance("same")


def _kubeconfig(directory, port):
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
        "users": [{"name": "a", "user": {"token": "kube-token"}}],
    }
    (directory / "kubeconfig").write_text(json.dumps(config))
    return str(directory / "kubeconfig")


def test_a_throttled_write_waits_as_told_and_asks_for_the_lease_again(tmp_path, monkeypatch):
    replies, slept, permits = [(429, "2"), (200, ""), (429, "90")], [], []

    class Throttling(BaseHTTPRequestHandler):
        def do_PATCH(self):
            status, retry_after = replies.pop(0)
            self.send_response(status)
            self.send_header("Retry-After", retry_after)
            self.end_headers()
            self.wfile.write(b"{}")

    with HTTPServer(("127.0.0.1", 0), Throttling) as server:
        threading.Thread(target=lambda: [server.handle_request() for _ in range(3)], daemon=True).start()
        monkeypatch.setattr("member_agent.cluster.api.time.sleep", slept.append)
        api = KubeApi(_kubeconfig(tmp_path, server.server_port))

        api.request("PATCH", "/", permit=lambda: permits.append(1))
        with pytest.raises(KubeError) as refusal:
            api.request("PATCH", "/")

    assert (2 in slept, len(permits), refusal.value.retry_after) == (True, 2, 90)


@pytest.mark.parametrize(
    ("flags", "status", "text"),
    [
        (["--token-file", "absent"], 1, "There is no token in"),
        (["--token-file", "token", "--kubeconfig", "token"], 1, "Cannot load token"),
        (["--token-file", "token", "--hub", "hub.invalid"], 1, "must start with http"),
        (["--token-secret", "name"], 2, "NAMESPACE/NAME"),
    ],
)
def test_a_bad_setting_ends_the_agent_with_a_clear_message(flags, status, text, tmp_path):
    (tmp_path / "token").write_text("private-token")
    settings = {"FLEETHUB_AGENT_HUB": "http://127.0.0.1:1", "FLEETHUB_AGENT_KUBECONFIG": _kubeconfig(tmp_path, 1)}

    said = run_command(
        [sys.executable, "-m", "member_agent.main", *flags], settings, status=status, cwd=tmp_path
    ).stderr

    assert text in said and "Traceback" not in said and "private-token" not in said


def test_the_page_of_reasons_has_each_with_its_remedy_and_retry_class():
    sections = dict(re.findall(r"^### (\w+)\n(.*?)(?=^#|\Z)", (_DOCS / "reasons.md").read_text(), re.M | re.S))

    assert list(sections) == list(Reason)
    for reason in Reason:
        text = " ".join(sections[reason].replace("`", "").split())
        assert reason.remedy in text and ("Permanent." if reason.permanent else "Retried.") in text


def test_the_page_of_size_limits_has_each_of_our_own():
    page = (_DOCS / "size-limits.md").read_text()
    counts = limits.MAX_OBJECTS, limits.MAX_VALUES, limits.MAX_ALIAS_NODES, limits.MAX_DEPTH

    assert f"| {limits.MAX_REQUEST_BYTES >> 20} MiB |" in page and all(f"| {count:,} |" in page for count in counts)
