"""The background process behind `fleethub up`: parent of the hub, the control planes and the agents."""

import functools
import os
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

from fleet_api.client import Client
from fleet_api.context import new_token, write_private
from fleet_api.errors import FleethubError
from fleet_api.models.gates import EndpointRequest
from fleet_api.models.members import MemberRequest
from localfleet.control_plane import ControlPlane
from localfleet.home import Home, Layout, Run
from localfleet.metrics import Prometheus, SimulatedMetrics
from localfleet.ports import reserve_port
from localfleet.process import Process, exit_on_signals
from localfleet.product import agent_has_called, agent_process, hub_is_ready, hub_process, token_works

_HUB_PORT = 8080
_ENDPOINT = "metrics"
_REGIONS = ("west", "east", "north")


class _Supervisor:
    def __init__(self, home: Home, run_id: str) -> None:
        self._home = home
        self._run = Run(id=run_id, pids=[os.getpid()])
        self._planes: list[ControlPlane] = []
        self._agents: list[Process] = []
        self._hub: Process | None = None
        self._prometheus: Process | None = None

    def serve(self) -> None:
        try:
            self._start()
            # A program that ends is not restarted, so that people can try an outage. The next `up` brings it back.
            while True:
                time.sleep(1)
                self._running_pids()  # collects the children that have ended
        except (FleethubError, OSError) as error:
            self._run.error = str(error)
        finally:
            self._stop()
            self._home.save_run(self._run)

    def _start(self) -> None:
        saved = self._home.layout()
        hub_port = reserve_port(saved.hub_port or _HUB_PORT)
        self._planes = [
            ControlPlane(self._home.member_dir(name), port=reserve_port(port))
            for name, port in saved.member_ports.items()
        ]
        layout = Layout(hub_port=hub_port, member_ports={plane.name: plane.port for plane in self._planes})
        if saved.prometheus:
            layout.prometheus, layout.prometheus_port = True, reserve_port(saved.prometheus_port)
        self._home.save_layout(layout)

        hub_dir = self._home.hub_dir
        settings = {"FLEETHUB_DATA_DIR": str(hub_dir), "FLEETHUB_CONTEXT_FILE": str(hub_dir / "context.json")}
        self._hub = hub_process("The hub", hub_port, hub_dir / "hub.log", settings)
        self._hub.start()
        for plane in self._planes:
            plane.launch()
        self._report("Starting the hub and the members' control planes")
        self._hub.wait_until(lambda: hub_is_ready(layout.hub_url))
        if not token_works(layout.hub_url, self._home.admin_token()):
            self._report("The admin token was rotated or revoked, so the fleet gets a new one")
            write_private(self._home.admin_token_file, f"{new_token()}\n")
            self._hub.restart()
            self._hub.wait_until(lambda: hub_is_ready(layout.hub_url))

        with Client(layout.hub_url, self._home.admin_token()) as client:
            started = datetime.now(UTC)
            for number, plane in enumerate(self._planes):
                plane.start()
                self._start_agent(client, plane, number)
                self._report(f"{plane.name} is running; its agent is joining")
            if layout.prometheus_port:
                self._start_prometheus(client, layout.prometheus_port, saved.prometheus_port)
            for plane, agent in zip(self._planes, self._agents, strict=True):
                agent.wait_until(functools.partial(agent_has_called, client, plane.name, started))
        self._run.ready = True
        self._home.save_run(self._run)

    def _start_agent(self, client: Client, plane: ControlPlane, number: int) -> None:
        token_file = plane.directory / "agent.token"
        if plane.name not in {member.name for member in client.members()}:
            labels = {"env": "prod" if number else "canary", "region": _REGIONS[number % len(_REGIONS)]}
            write_private(token_file, client.add_member(MemberRequest(name=plane.name, labels=labels)).token)
        elif not token_file.exists():
            write_private(token_file, client.new_member_token(plane.name).token)
        agent = agent_process(plane.name, client.url, token_file, plane.agent_kubeconfig, plane.directory / "agent.log")
        self._agents.append(agent)
        agent.start()

    def _start_prometheus(self, client: Client, port: int, earlier_port: int | None) -> None:
        metrics = SimulatedMetrics({plane.name: plane.http_client for plane in self._planes})
        prometheus = Prometheus(self._home.prometheus_dir, port, metrics.port)
        self._prometheus = prometheus.process
        prometheus.start()
        self._report("Prometheus is running, on simulated metrics")
        origin = next((each.origin for each in client.endpoints() if each.name == _ENDPOINT), None)
        if origin == f"http://127.0.0.1:{earlier_port}" != prometheus.url:
            client.remove_endpoint(_ENDPOINT)
        elif origin:
            if origin != prometheus.url:
                self._report(f"The endpoint {_ENDPOINT} is one of your own, and stays as it is")
            return
        client.add_endpoint(EndpointRequest(name=_ENDPOINT, type="Prometheus", url=prometheus.url))

    def _running_pids(self) -> list[int]:
        of_planes = [process for plane in self._planes for process in plane.processes]
        processes = [self._hub, self._prometheus, *self._agents, *of_planes]
        return [pid for process in processes if process and (pid := process.pid)]

    def _report(self, step: str) -> None:
        self._run.pids += [pid for pid in self._running_pids() if pid not in self._run.pids]
        self._run.steps.append(step)
        self._home.save_run(self._run)

    def _stop(self) -> None:
        # The agents go first, so that they can hand their leases back.
        _together(agent.stop for agent in self._agents)
        _together(
            [*(each.stop for each in (self._hub, self._prometheus) if each), *(plane.stop for plane in self._planes)]
        )


def _together(calls: Iterable[Callable[[], None]]) -> None:
    with ThreadPoolExecutor() as pool:
        for future in [pool.submit(call) for call in calls]:
            future.result()


if __name__ == "__main__":
    exit_on_signals()
    _Supervisor(Home(Path(sys.argv[1])), run_id=sys.argv[2]).serve()
