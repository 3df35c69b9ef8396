"""A known Secret value goes through success, drift, refusal and preview, and is then looked for everywhere."""

import base64
import html
import re
import socket
import subprocess

import httpx

from fleet_api.spec.placement import PlacementSpec
from tests.support.hub import secret
from tests.support.waiting import eventually

VALUES = {name: f"{name}-correct-horse-battery" for name in ("first", "second", "override", "drifted", "refused")}


def encoded(value):
    return base64.b64encode(value.encode()).decode()


def pages_of(fleet):
    """Every console page that links lead to."""
    pages, waiting = {}, ["/"]
    with httpx.Client(base_url=fleet.url, headers={"Authorization": f"Bearer {fleet.token}"}, trust_env=False) as http:
        while waiting and len(pages) < 300:
            if (path := waiting.pop(0)) not in pages:
                pages[path] = http.get(path).text
                waiting += [html.unescape(link) for link in re.findall(r'href="(/[^"#]*)', pages[path])]
    return pages


def test_a_secret_value_is_in_no_dump_queue_log_event_or_page(
    make_fleet, postgres, postgres_url, redis_server, cluster, programs
):
    monitor = socket.create_connection(("127.0.0.1", redis_server.port))
    monitor.sendall(b"MONITOR\r\n")
    fleet = make_fleet(database_url=postgres_url, redis_url=redis_server.url, env={"FLEETHUB_LOG_LEVEL": "debug"})
    fleet.add_member(cluster, "member-1", flags=["--resync", "1"])
    namespace = cluster.namespace()
    rule = {"mergePatch": {"stringData": {"extra": VALUES["override"]}}}
    spec = PlacementSpec(
        overrides=[{"resourceSelectors": [{"name": "login"}], "overrideRules": [rule]}],
        strategy={"applyStrategy": {"whenToApply": "IfNotDrifted"}},
    )

    def reasons():
        return {group.reason for group in fleet.client.failures()}

    fleet.client.apply("vault", [secret("login", VALUES["first"], namespace)], spec)
    eventually(lambda: fleet.client.placement("vault").status.phase == "Available")
    assert cluster.get("Secret", "login", namespace)["data"]["extra"] == encoded(VALUES["override"])
    refused = secret("registry", "", namespace) | {"type": "kubernetes.io/dockerconfigjson"}
    refused["stringData"] = {".dockerconfigjson": VALUES["refused"]}
    manifests = [secret("login", VALUES["second"], namespace), refused]
    seen = {"preview": fleet.client.diff("vault", manifests, spec, server=True).model_dump_json()}
    fleet.client.apply("vault", manifests, spec)
    eventually(lambda: cluster.get("Secret", "login", namespace)["data"]["password"] == encoded(VALUES["second"]))
    cluster.patch(
        "Secret", "login", namespace, {"data": {"password": encoded(VALUES["drifted"])}}, manager="kubectl-edit"
    )
    eventually(lambda: reasons() == {"InvalidManifest", "Drifted"})

    for command in (["status", "vault"], ["failures"], ["render", "vault", "--member", "member-1"]):
        seen[command[0]] = fleet.cli(*command).stdout
    seen["resources"] = str([fleet.client.resource("vault", each.id) for each in fleet.client.resources("vault")])
    seen["events"] = str(list(fleet.client.events()))
    pages = pages_of(fleet)
    assert any("(hidden)" in page for page in pages.values())
    dump = [programs("pg_dump"), postgres.dsn(postgres_url.rpartition("/")[2])]
    seen["database"] = subprocess.run(dump, capture_output=True, text=True, check=True, timeout=60).stdout
    assert "login" in seen["database"]
    monitor.sendall(b"QUIT\r\n")
    with monitor, monitor.makefile(errors="replace") as stream:
        seen["redis"] = stream.read()
    assert "fleethub.member" in seen["redis"]
    seen["redis bodies"] = str([base64.b64decode(body) for body in re.findall(r"body\W+([\w+/=]+)", seen["redis"])])

    for where, text in {**seen, **pages, "logs": fleet.logs()}.items():
        for value in VALUES.values():
            for form in (value, encoded(value), value.encode().hex(), encoded(value).encode().hex()):
                assert form not in text, f"{where} holds {value}"
