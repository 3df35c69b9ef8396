"""A hub and a worker on PostgreSQL and Redis follow real git servers, with a real member."""

import base64
import os
import subprocess

import pytest
from sqlalchemy import create_engine, text

from localfleet.backends import Redis
from tests.faults.test_secret_values import assert_no_marker, marker
from tests.support.command_line import CommandLine
from tests.support.fleet import Fleet
from tests.support.git import placement
from tests.support.hub import config_map, secret
from tests.support.names import unique
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, postgres, cluster, programs):
    database, folder = unique("test").replace("-", "_"), tmp_path_factory.mktemp("fleet")
    (folder / "tmp").mkdir()
    env = {"FLEETHUB_LOG_LEVEL": "debug", "TMPDIR": str(folder / "tmp")}
    env["PATH"] = f"{os.environ['PATH']}:{programs('ssh').parent}"
    url = postgres.create_database(database)
    with Redis() as redis, Fleet(folder, database_url=url, redis_url=redis.url, env=env) as fleet:
        fleet.add_member(cluster, "member-1")
        fleet.dsn, fleet.engine = postgres.dsn(database), create_engine(url)
        yield fleet
    fleet.engine.dispose()
    postgres.drop_database(database)


def maps(ns, names, value):
    files = {f"{name}/placement.yaml": placement(f"{ns}-{name}") for name in names}
    return files | {f"{name}/map.yaml": config_map(name, value, ns) for name in names}


def values(cluster, ns):
    return {
        each["metadata"]["name"]: each["data"].get("value")
        for each in cluster.list("ConfigMap", ns)
        if "value" in each["data"]
    }


@pytest.mark.long
def test_a_worker_killed_in_mid_sync_loses_no_change_and_deletes_nothing(fleet, cluster, http_git, ssh_git):
    """Both syncs are held between their first placement and their second, by a lock on the second."""
    remotes, cli = {cluster.namespace(): server.new_remote() for server in (http_git, ssh_git)}, CommandLine(fleet)
    for ns, remote in remotes.items():
        remote.commit(maps(ns, "abc", "1"))
        fleet.client.add_repository(remote.request(ns))
    for ns in remotes:
        cli("repo", "sync", ns, "--wait", "applied")
    mark = cluster.audit_mark()

    with fleet.engine.connect() as holder:
        holder.execute(text("SELECT id FROM placements WHERE name LIKE '%-b' FOR UPDATE"))
        for ns, remote in remotes.items():
            remote.commit(maps(ns, "ab", "2") | {"c": None})
            fleet.client.sync_repository(ns)
        eventually(lambda: all(fleet.client.placement(f"{ns}-a").status.revision == 2 for ns in remotes))
        fleet.workers[0].kill()
    assert {fleet.client.placement(f"{ns}-b").status.revision for ns in remotes} == {1}
    fleet.workers[0].start()

    for ns in remotes:
        eventually(lambda ns=ns: values(cluster, ns) == {"a": "2", "b": "2", "c": "1"})
        eventually(lambda ns=ns: fleet.client.placement(f"{ns}-c").status.held_removal)
        assert [fleet.client.placement(f"{ns}-{name}").status.revision for name in "abc"] == [2, 2, 1]
    assert "delete" not in {each.verb for each in cluster.writes(since=mark)}
    assert len(list((fleet.directory / "hub" / "checkouts").glob("worker-*"))) == 1


def test_remotes_that_hang_hold_up_no_placement_and_no_shutdown(fleet, cluster, http_git):
    ns, remote, worker = cluster.namespace(), http_git.new_remote(), fleet.workers[0]
    names = [unique("hanging") for _ in range(6)]
    with http_git.hanging():
        before = len(http_git.requests)
        for name in names:
            fleet.client.add_repository(remote.request(name))
        eventually(lambda: len(http_git.requests) >= before + len(names))
        CommandLine(fleet)(
            "apply", ns, "-f", "-", "--wait", "applied", "--timeout=60", input=[config_map("a", "1", ns)]
        )
        assert {fleet.client.repository(name).state for name in names} == {"Pending"}
        worker.stop()
        assert worker.exit_status == 0
    for name in names:
        fleet.client.remove_repository(name)
    worker.start()


def test_a_chart_that_breaks_keeps_its_revision_and_one_that_leaves_the_tree_is_held(fleet, cluster, local_git):
    ns, remote, cli = cluster.namespace(), local_git.new_remote(), CommandLine(fleet)
    chart = {
        "app/Chart.yaml": "{apiVersion: v2, name: app, version: 1.0.0}",
        "app/templates/a.yaml": config_map("b", "1", ns),
    }
    remote.commit(
        maps(ns, "a", "1") | chart | {"app/placement.yaml": placement(ns, sources=[{"helm": {"chart": "."}}])}
    )
    cli("repo", "add", ns, remote.url)
    cli("repo", "sync", ns, "--wait", "applied")
    remote.commit({"app/templates/a.yaml": "a: b\n{{ end }}"})
    assert "templates/a.yaml:2" in cli("repo", "sync", ns, status=1).stderr
    remote.commit({"app": None})
    cli("repo", "sync", ns)
    assert eventually(lambda: fleet.client.placement(ns).status.held_removal).object_count == 1
    assert values(cluster, ns) == {"a": "1", "b": "1"}
    cli("confirm", ns)
    eventually(lambda: values(cluster, ns) == {"a": "1"})


def test_a_sops_secret_arrives_decrypted_and_its_value_rests_nowhere(fleet, cluster, local_git, age, programs):
    ns, remote, cli = cluster.namespace(), local_git.new_remote(), CommandLine(fleet)
    generator = {"name": "generated", "envs": ["db.env"], "options": {"disableNameSuffixHash": True}}
    helm = {"chart": "chart", "valuesFiles": ["values.yaml"]}

    def encrypted(version):
        return {
            "login.yaml": age.encrypt_secret(secret("login", marker(f"login-{version}"), ns)),
            "k/db.env": age.encrypt(f"password={marker(f'generated-{version}')}\n", "dotenv"),
            "values.yaml": age.encrypt({"password": marker(f"chart-{version}")}),
        }

    files = {
        "placement.yaml": placement(
            ns, defaultNamespace=ns, sources=[{"files": "login.yaml"}, {"kustomize": "k"}, {"helm": helm}]
        ),
        "k/kustomization.yaml": {"secretGenerator": [generator]},
        "chart/Chart.yaml": "{apiVersion: v2, name: app, version: 1.0.0}",
        "chart/templates/secret.yaml": secret("chart", "{{ .Values.password }}", ns),
    }
    remote.commit(files | encrypted(1))
    seen = [cli("repo", "add", ns, remote.url, "--sops-age-key-file", age.key_file)]
    seen.append(cli("repo", "sync", ns, "--wait", "applied"))
    for name in ("login", "generated", "chart"):
        assert base64.b64decode(cluster.get("Secret", name, ns)["data"]["password"]).decode() == marker(f"{name}-1")

    id = remote.commit(encrypted(1))
    assert cli.json("repo", "sync", ns)["commit"]["id"] == id and fleet.client.placement(ns).status.revision == 1

    remote.commit(encrypted(2))
    for output in ("table", "markdown", "json"):
        key = {"SOPS_AGE_KEY_FILE": str(age.key_file)}
        seen.append(cli("plan", remote.work, "--server", "-o", output, env=key, status=1))
    assert f"Secret {ns}/generated" in seen[2].output
    seen += [cli("repo", "sync", ns, "--wait", "applied"), cli("repo", "show", ns), cli("events", ns)]
    dump = subprocess.run([programs("pg_dump"), fleet.dsn], capture_output=True, text=True, check=True, timeout=60)
    stored = [(path, path.read_text(errors="replace")) for path in fleet.directory.rglob("*") if path.is_file()]
    assert {"login.yaml", "worker-0.log"} <= {path.name for path, _ in stored} and "tree_entries" in dump.stdout
    everything = [*stored, ("dump", dump.stdout), *(("output", each.output) for each in seen)]
    assert_no_marker(everything)
    assert not [where for where, content in everything if "AGE-SECRET-KEY" in content]
