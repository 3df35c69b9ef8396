"""What the hub makes of good, bad and oversized requests."""

import gzip
import json

import pytest

from fleet_api.limits import MAX_OBJECTS, MAX_REQUEST_BYTES
from tests.support.hub import ADMIN_TOKEN, Hub, config_map

pytestmark = pytest.mark.slow

GOOD = b"apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {value: '1'}\n"
REQUEST = json.dumps({"spec": {}, "manifests": [config_map("a")]}).encode()
GZIP = {"Content-Encoding": "gzip"}
ALIASES = b"a0: &a0 [x, x]\n" + b"".join(b"a%d: &a%d [*a%d, *a%d]\n" % (n + 1, n + 1, n, n) for n in range(40))


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with Hub(f"sqlite:///{tmp_path_factory.mktemp('hub') / 'hub.db'}") as hub:
        hub.apply("shop", [config_map("a")])
        yield hub


def put(hub, body, headers=None, name="shop", token=ADMIN_TOKEN):
    return hub.http.put(
        f"/placements/{name}", content=body, headers={"Authorization": f"Bearer {token}", **(headers or {})}
    )


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (GOOD, {"Content-Type": "application/yaml"}),
        (b"\xef\xbb\xbf" + GOOD.replace(b"\n", b"\r\n"), {}),
        (gzip.compress(GOOD), GZIP),
        (REQUEST, {"Content-Type": "application/x-www-form-urlencoded"}),
    ],
    ids=["yaml", "saved-on-windows", "gzip", "json-with-curls-default-type"],
)
def test_every_form_of_the_same_content_is_the_same_revision(hub, body, headers):
    reply = put(hub, body, headers)
    assert (reply.json()["status"]["revision"], reply.headers["etag"]) == (1, '"1"')


BAD = {
    "empty": (lambda: b"", {}, 422, "no "),
    "no-manifests": (lambda: b'{"spec": {}, "manifests": []}', {}, 422, "no "),
    "broken-yaml": (lambda: GOOD + b"---\nkind: [\n", {}, 422, "request:"),
    "misspelt-spec": (lambda: b'{"spec": {"polcy": {}}, "manifests": []}', {}, 422, "did you mean 'policy'"),
    "cut-gzip": (lambda: gzip.compress(GOOD)[:-12], GZIP, 422, "cut short"),
    "gzip-bomb": (lambda: gzip.compress(b" " * (MAX_REQUEST_BYTES + 1), 1), GZIP, 413, "128 MiB"),
    "declared-too-large": (lambda: GOOD, {"Content-Length": str(MAX_REQUEST_BYTES + 1)}, 413, "128 MiB"),
    "deep": (lambda: b'{"manifests": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", {}, 413, "nest"),
    "aliases": (lambda: GOOD + ALIASES, {}, 413, "alias"),
    "too-many": (
        lambda: json.dumps({"manifests": [config_map(f"c{n}") for n in range(MAX_OBJECTS + 1)]}).encode(),
        {},
        413,
        "20,000",
    ),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_is_refused_with_its_cause_and_changes_nothing(hub, case):
    body, headers, status, cause = BAD[case]
    reply = put(hub, body(), headers)
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json")
    assert cause in reply.json()["detail"]
    assert hub.client.placement("shop").metadata.generation == 1


def test_a_large_body_is_not_read_for_an_unknown_token(hub):
    reply = hub.http.post("/agent/report", content=b"[" * 1_000_000, headers={"Authorization": "Bearer unknown"})
    assert reply.status_code == 401


@pytest.mark.long
def test_the_most_objects_that_the_limit_allows_are_delivered(database_url):
    with Hub(database_url) as hub:
        east = hub.add_member("east")
        hub.apply("many", [config_map(f"c{number}") for number in range(MAX_OBJECTS)])
        east.report("many")
        assert hub.status("many").members[0].available_count == MAX_OBJECTS
