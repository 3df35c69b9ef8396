"""Charts from a chart repository and from a real OCI registry, both on loopback and behind a password."""

import base64
import contextlib
import functools
import shutil
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from fleet_api.errors import InputError
from fleet_sources.charts.chart_files import name_and_version
from fleet_sources.charts.fetching import fetch_chart
from fleet_sources.files import Files
from localfleet.ports import reserve_port
from tests.charts.comparison import helm
from tests.charts.writing import config_map
from tests.support.waiting import eventually

LOGIN = "--username=team", "--password=hunter22"


@contextlib.contextmanager
def behind_a_password(folder=None, upstream=None):
    """Serves the folder, or passes requests on to a registry, which has no passwords of its own."""

    class Handler(SimpleHTTPRequestHandler):
        def serve(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.headers.get("Authorization") != "Basic " + base64.b64encode(b"team:hunter22").decode():
                reply = httpx.Response(401, headers={"WWW-Authenticate": 'Basic realm="charts"', "Content-Length": "0"})
            elif upstream:
                options = {"content": body, "headers": dict(self.headers), "trust_env": False}
                reply = httpx.request(self.command, upstream + self.path, **options)
            else:
                super().do_GET()
                return
            self.send_response(reply.status_code)
            for name, value in reply.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.content)

        do_GET = do_HEAD = do_POST = do_PUT = serve

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def packages(write_chart, tmp_path):
    for version in ("1.0.0", "1.1.0", "2.0.0"):
        helm("package", write_chart({"map": config_map("map")}, version), "--destination", tmp_path / "packages")
    return tmp_path / "packages"


def fetch(chart, repo=None, version=None):
    return fetch_chart(Files(), "", str(chart), repo, version)


def depending_on(write_chart, repository, **files):
    dependency = f"{{name: demo, version: ^1.0.0, repository: '{repository}'}}"
    metadata = f"{{apiVersion: v2, name: parent, version: 1.0.0, dependencies: [{dependency}]}}"
    parent = write_chart({}, **{"Chart.yaml": metadata, **files})
    [subchart] = [data for name, data in fetch(parent).items() if name.endswith("/Chart.yaml")]
    assert not (parent / "charts").exists()
    return name_and_version({"Chart.yaml": subchart})


def test_a_chart_repository_gives_a_range_and_dependencies_with_helms_credentials(packages, write_chart):
    helm("repo", "index", packages)
    with behind_a_password(packages) as address:
        url = f"http://{address}"
        with pytest.raises(InputError, match=r"(?s)Cannot fetch the chart demo from.*401.*helm repo add"):
            fetch("demo", url)
        with pytest.raises(InputError) as wrong:
            fetch("demo", f"http://team:not-this-one@{address}")
        assert "not-this-one" not in str(wrong.value)
        helm("repo", "add", "team", url, *LOGIN)

        assert name_and_version(fetch("demo", f"{url}/", "^1.0.0")) == ("demo", "1.1.0")
        assert fetch("team/demo") == fetch(packages / "demo-2.0.0.tgz")
        assert depending_on(write_chart, url) == ("demo", "1.1.0")
        assert depending_on(write_chart, "@team") == ("demo", "1.1.0")


@pytest.mark.parametrize("api_version", ["v1", "v2"])
def test_dependencies_are_those_of_helm_dependency_build(packages, write_chart, tmp_path, api_version):
    (later := tmp_path / "demo-1.1.0.tgz").write_bytes((packages / later.name).read_bytes())
    (packages / later.name).unlink()
    helm("repo", "index", packages)
    local = write_chart({}, **{"Chart.yaml": "{apiVersion: v2, name: local, version: 1.0.0}"})
    with behind_a_password(packages) as address:
        helm("repo", "add", "team", f"http://{address}/", *LOGIN)
        listed = f"""dependencies:
          - {{name: demo, alias: old, version: ">=1.0.0 <2", repository: "@team", tags: [é], condition: a.b}}
          - {{name: demo, alias: new, version: 2.x, repository: "@team", import-values: [{{parent: a, child: b}}]}}
          - {{name: local, version: 1.x, repository: "file://{local}"}}\n"""
        file = "requirements.yaml" if api_version == "v1" else "Chart.yaml"
        files = {"Chart.yaml": f"apiVersion: {api_version}\nname: parent\nversion: 1.0.0\n"}
        parent = write_chart({}, **files | {file: files.get(file, "") + listed})
        helm("dependency", "update", parent)
        shutil.rmtree(parent / "charts")
        later.rename(packages / later.name), helm("repo", "index", packages)

        subcharts = [{"Chart.yaml": data} for name, data in fetch(parent).items() if name.endswith("/Chart.yaml")]

        assert list(map(name_and_version, subcharts)) == [("demo", "1.0.0"), ("demo", "2.0.0"), ("local", "1.0.0")]
        (local / "Chart.yaml").write_text("{apiVersion: v2, name: local, version: 2.0.0}")
        with pytest.raises(InputError, match=r"depends on local 1\.0\.0, but .* has 2\.0\.0"):
            fetch(parent)
        (parent / file).write_text((parent / file).read_text().replace("<2", "<3"))
        with pytest.raises(AssertionError, match="out of sync"):
            helm("dependency", "build", parent)
        with pytest.raises(InputError, match=r"out of sync.*helm dependency update"):
            fetch(parent)


def test_a_local_dependency_outside_its_range_is_refused_as_by_helm(write_chart):
    repository = f"file://{write_chart({}, '2.0.0')}"
    with pytest.raises(InputError, match=r"depends on demo \^1\.0\.0, but .* has 2\.0\.0"):
        depending_on(write_chart, repository)
    assert depending_on(write_chart, f"file://{write_chart({}, '1.2.0')}") == ("demo", "1.2.0")


def test_a_registry_gives_a_range_and_dependencies_with_helms_credentials(packages, write_chart, programs):
    own = f"127.0.0.1:{reserve_port()}"
    command = [programs("crane"), "registry", "serve", f"--address={own}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as registry, contextlib.ExitStack() as stack:
        stack.callback(registry.kill)
        eventually(lambda: subprocess.run([programs("crane"), "catalog", own], capture_output=True).returncode == 0)
        for archive in packages.iterdir():
            helm("push", archive, f"oci://{own}/charts", "--plain-http")
        address = stack.enter_context(behind_a_password(upstream=f"http://{own}"))
        with pytest.raises(InputError, match="helm registry login"):
            fetch(f"oci://{address}/charts/demo")
        helm("registry", "login", address, "--plain-http", *LOGIN)

        assert name_and_version(fetch(f"oci://{address}/charts/demo", None, "<2.0.0")) == ("demo", "1.1.0")
        assert depending_on(write_chart, f"oci://{address}/charts") == ("demo", "1.1.0")


@pytest.mark.parametrize("rules", ["*.bak\n# a comment\nci/\n/top.txt\nfiles/a?.txt", "\ufeff*.bak\r\nci\r\n"])
def test_a_folder_gives_the_files_that_helm_package_takes(write_chart, tmp_path, rules):
    names = "a.bak", "files/b.bak", "ci/values.yaml", "files/ci", "top.txt", "files/top.txt", "files/a1.txt"
    chart = write_chart({".hidden": ""}, **dict.fromkeys(names, "x"), **{".helmignore": rules.lstrip("\ufeff")})
    helm("package", chart, "--destination", tmp_path)
    (chart / ".helmignore").write_text(rules)
    assert fetch(chart).keys() == fetch(tmp_path / "demo-1.0.0.tgz").keys()
