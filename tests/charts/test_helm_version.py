"""A hub that finds the real Helm 3 on its PATH."""

import pytest

from fleet_api.errors import ApiError
from fleet_runtime import programs
from fleet_runtime.pinned_programs import find_old_helm
from tests.charts.rendering_hub import ALARMS, CORE, Hub
from tests.charts.writing import config_map


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(find_old_helm().parent), prepend=":")
    with Hub(f"sqlite:///{tmp_path / 'hub.db'}") as hub:
        hub.join("a", apis=CORE | ALARMS)
        yield hub


@pytest.fixture
def chart(write_chart):
    has = '{{ .Capabilities.APIVersions.Has "alarms.example.com/v1" }} {{ .Capabilities.APIVersions.Has "batch/v1" }}'
    return write_chart({"map": config_map("map", has)})


def test_it_renders_for_the_members_apis_with_the_helm_that_it_fetches(hub, chart):
    hub.place(chart)
    assert hub.values("map") == {"a": "true false"}


def test_it_refuses_by_name_if_it_cannot_fetch_one(hub, chart, monkeypatch):
    monkeypatch.setattr(programs, "fetched", lambda program: None)
    with pytest.raises(ApiError, match=r"is Helm v3\.15, and charts need Helm 4") as refusal:
        hub.place(chart)
    assert refusal.value.status == 501
