"""Windows and freezes with a chart, whose objects are known only some time after the rollout gives it."""

from datetime import UTC, datetime, timedelta

from fleet_api.models.gates import FreezeRequest
from tests.charts.rendering_hub import CORE, Hub
from tests.charts.writing import config_map


def test_a_rollback_prunes_outside_a_window_and_a_freeze_holds_a_kubernetes_upgrade(tmp_path, write_chart):
    version = config_map("map", "{{ .Capabilities.KubeVersion.Minor }}")
    steady = {name: config_map(name) for name in "bcd"}
    chart = write_chart({**steady, "map": version, "more": f"{{{{ if .Values.more }}}}{config_map('x')}{{{{ end }}}}"})
    start, end = (f"{datetime.now(UTC) + timedelta(hours=hours):%H:%M}" for hours in (6, 7))
    strategy = {"deleteStrategy": {"confirm": "Large"}}
    with Hub(f"sqlite:///{tmp_path / 'hub.db'}") as hub:
        hub.join("a")
        hub.place(chart, {"strategy": strategy})
        hub.client.add_freeze(FreezeRequest(name="sale", reason="Winter sale"))
        hub.facts("a", CORE, "v1.35.0"), hub.converge()
        assert hub.values("map") == {"a": "34"}
        hub.client.remove_freeze("sale"), hub.converge()
        assert hub.values("map") == {"a": "35"}

        hub.place(chart, {"strategy": strategy}, values={"more": True})
        closed = {**strategy, "windows": [{"start": start, "end": end}]}
        hub.place(chart, {"strategy": closed}, values={"more": True})
        hub.client.rollback("app"), hub.converge()
        assert sorted(hub.objects("a")) == ["b", "c", "d", "map"], hub.status("app").message
