"""A real Prometheus for a local fleet, and simulated metrics for it to scrape.

No container runs on a local member, so nothing serves requests. As for the node, a pod's image decides how it does.
"""

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import httpx
from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from fleet_runtime.pinned_programs import find_program
from localfleet.process import Process

_ERRING_IMAGE = "fleethub.invalid/errors"
_GOOD_RATIO, _BAD_RATIO = 0.002, 0.25


class SimulatedMetrics(Collector):
    """Serves `error_ratio{cluster, namespace}` for each namespace that has a running pod."""

    def __init__(self, members: Mapping[str, Callable[[], httpx.Client]]) -> None:
        self._clients = {name: connect() for name, connect in members.items()}
        registry = CollectorRegistry()
        registry.register(self)
        self._server, _ = start_http_server(0, "127.0.0.1", registry)
        self.port = self._server.server_port

    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauge = GaugeMetricFamily("error_ratio", "Simulated share of failed requests.", labels=["cluster", "namespace"])
        for member, http in self._clients.items():
            # A member that is down has no series, as it would with real metrics.
            with contextlib.suppress(httpx.HTTPError):
                for namespace, ratio in _ratios(http).items():
                    gauge.add_metric([member, namespace], ratio)
        yield gauge

    def stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        for http in self._clients.values():
            http.close()


def _ratios(http: httpx.Client) -> dict[str, float]:
    running = {"fieldSelector": "status.phase=Running", "resourceVersion": "0"}
    ratios: dict[str, float] = {}
    for pod in http.get("/api/v1/pods", params=running, timeout=1).raise_for_status().json()["items"]:
        images = {re.split("[:@]", container["image"])[0] for container in pod["spec"]["containers"]}
        namespace, ratio = pod["metadata"]["namespace"], _BAD_RATIO if _ERRING_IMAGE in images else _GOOD_RATIO
        ratios[namespace] = max(ratio, ratios.get(namespace, 0))
    return ratios


class Prometheus:
    """Scrapes one port on loopback every second."""

    def __init__(self, directory: Path, port: int, scraped_port: int) -> None:
        self.url = f"http://127.0.0.1:{port}"
        directory.mkdir(parents=True, exist_ok=True)
        job = {"job_name": "simulated", "static_configs": [{"targets": [f"127.0.0.1:{scraped_port}"]}]}
        config = directory / "prometheus.yaml"
        config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
        flags = {
            "config.file": config,
            "web.listen-address": f"127.0.0.1:{port}",
            "storage.tsdb.path": directory / "data",
            "storage.tsdb.retention.time": "1d",
            # Otherwise the last values from before a restart would answer queries for five minutes.
            "query.lookback-delta": "10s",
        }
        command = [str(find_program("prometheus")), *(f"--{name}={value}" for name, value in flags.items())]
        self.process = Process("Prometheus", command, log=directory / "prometheus.log")

    def start(self) -> None:
        self.process.start()
        self.process.wait_until(self._is_ready)

    def _is_ready(self) -> bool:
        try:
            return httpx.get(f"{self.url}/-/ready", timeout=5, trust_env=False).is_success
        except httpx.TransportError:
            return False
