import os

import pytest

from tests.support.fleet import Fleet


@pytest.fixture(autouse=True)
def own_helm(programs, tmp_path, monkeypatch):
    """The pinned Helm, with none of the developer's repositories or credentials."""
    monkeypatch.setenv("PATH", f"{programs('helm').parent}:{programs('kubectl').parent}", prepend=":")
    for folder in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"HELM_{folder}_HOME", str(tmp_path / "helm" / folder))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    monkeypatch.setenv("KUBECACHEDIR", str(tmp_path / "kube"))


@pytest.fixture(scope="module")
def fleet(clusters, tmp_path_factory):
    """The members east and west, on the first two shared clusters."""
    cpu_seconds = "30" if "FLEETHUB_COMPARE" in os.environ else "5"
    with Fleet(tmp_path_factory.mktemp("fleet"), env={"FLEETHUB_HELM_CPU_SECONDS": cpu_seconds}) as fleet:
        for name, cluster in zip(("east", "west"), clusters(2), strict=True):
            fleet.add_member(cluster, name, {"site": name}, wait=False)
        fleet.wait_joined()
        yield fleet


@pytest.fixture(autouse=True)
def no_failed_placements_left(request):
    """A chart that cannot be rendered would hold back the prunes of later tests."""
    fleet = request.getfixturevalue("fleet") if "fleet" in request.fixturenames else None
    yield
    for placement in list(fleet.client.placements()) if fleet else ():
        if placement.status.phase != "Available" and not placement.metadata.deletion_timestamp:
            fleet.client.delete(placement.metadata.name, abandon=True)


@pytest.fixture
def write_chart(tmp_path_factory):
    def write(templates, version="1.0.0", **files):
        """`templates` are by name, and `files` by path."""
        folder = tmp_path_factory.mktemp("chart")
        files = {"Chart.yaml": f"apiVersion: v2\nname: demo\nversion: {version}\n", **files}
        for path, text in (files | {f"templates/{name}.yaml": text for name, text in templates.items()}).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        return folder

    return write
