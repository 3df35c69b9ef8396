"""Small gzipped requests that unpack to more than the hub can afford, sent to a real hub several at once."""

import gzip
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from fleet_api.models.members import MemberRequest
from tests.support.fleet import Fleet
from tests.support.hub import config_map

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")]

MIB = 2**20
CONFIG_MAP = b'{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": "'


def packed(start, piece, times, end):
    return gzip.compress(start + piece * times + end, 1)


def peak_mib(process):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) // 1024


def test_they_are_refused_on_every_route_in_little_memory_while_other_requests_go_on(tmp_path):
    many_values = packed(b'{"manifests": [', b"{},", 40 * MIB, b"{}]}")
    long_text = packed(b'{"manifests": [' + CONFIG_MAP, b"a", 120 * MIB, b'"}}]}')
    with Fleet(tmp_path) as fleet, httpx.Client(base_url=fleet.url, trust_env=False, timeout=120) as http:
        agent = fleet.client.add_member(MemberRequest(name="east")).token

        def status_of(method, path, body):
            headers = {"Authorization": f"Bearer {agent if '/agent/' in path else fleet.token}"}
            headers |= {"Content-Encoding": "gzip", "Content-Type": "application/json"}
            return path, http.request(method, re.sub(r"\{\w+\}", "1", path), content=body, headers=headers).status_code

        too_large = [
            (method, path, body)
            for path, methods in http.get("/openapi.json").json()["paths"].items()
            for method, operation in methods.items()
            for body in ([many_values, long_text] if "requestBody" in operation else [])
        ]
        too_large += [("PUT", "/api/v1/placements/a", long_text)] * 2
        # Within the limits, each of these would be a million errors, and each error is larger than its cause.
        wrong_throughout = [
            ("PUT", "/api/v1/placements/a", packed(b'{"manifests": [', b"0,", 2_000_000, b"0]}")),
            (
                "PUT",
                "/api/v1/placements/a",
                packed(b'{"spec": {"overrides": [{"resourceSelectors": [', b"0,", 2_000_000, b"0]}]}}"),
            ),
            ("POST", "/api/v1/agent/survey", packed(b'{"changes": [', b"{},", 240_000, b"{}]}")),
            ("POST", "/api/v1/agent/report", packed(b'{"resources": [', b"0,", 490_000, b"0]}")),
        ]
        with ThreadPoolExecutor(8) as pool:
            refusals = [pool.submit(status_of, *each) for each in too_large]
            invalid = [pool.submit(status_of, *each) for each in wrong_throughout]
            assert fleet.client.apply("shop", [config_map("a")]).result == "Created"
            assert not all(each.done() for each in (*refusals, *invalid))
        assert peak_mib(fleet.hubs[0]) < 750
        assert len(refusals) > 40 and [each.result() for each in refusals if each.result()[1] != 413] == []
        assert {each.result()[1] for each in invalid} <= {413, 422}


@pytest.mark.long
def test_texts_that_an_emoji_makes_four_times_as_large_are_refused_within_a_gigabyte(tmp_path):
    emoji, text = "\N{ROCKET}".encode(), b"a" * 1_000_000
    bodies = [
        packed(b'{"manifests": [', CONFIG_MAP + emoji + text + b'"}},', 130, b"{}]}"),
        packed(b'{"manifests": [', CONFIG_MAP + rb"\ud83d\ude80" + text + b'"}},', 130, b"{}]}"),
        packed(b"data:\n", b"- " + emoji + text + b"\n", 130, b""),
        packed(b"data: |\n " + emoji, b" " + text + b"\n", 130, b""),
    ]
    with Fleet(tmp_path) as fleet, httpx.Client(base_url=fleet.url, trust_env=False, timeout=120) as http:
        headers = {"Authorization": f"Bearer {fleet.token}", "Content-Encoding": "gzip"}
        for body in bodies:
            reply = http.put("/api/v1/placements/a", content=body, headers=headers)
            assert peak_mib(fleet.hubs[0]) < 1000
            assert reply.status_code == 413 and "emoji" in reply.text


@pytest.mark.long
def test_a_placement_at_the_limit_on_size_is_accepted(tmp_path):
    with Fleet(tmp_path) as fleet:
        manifests = [config_map(f"c{number}", f"{number}" + "x" * 1_000_000) for number in range(134)]
        assert fleet.client.apply("large", manifests).result == "Created"
        assert peak_mib(fleet.hubs[0]) < 1000
