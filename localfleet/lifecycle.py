"""Starts and stops a local fleet's supervisor, from outside it."""

import contextlib
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Callable

import psutil

from fleet_runtime.pinned_programs import find_program
from localfleet import LocalFleetError
from localfleet.home import Home, Layout, Run

_DEFAULT_MEMBERS = 2
# Every process of a run inherits this variable. By its pid alone, we might end another program that has it now.
_RUN_VARIABLE = "LOCALFLEET_RUN"


def start(home: Home, members: int | None, report: Callable[[str], None], *, prometheus: bool = False) -> Layout:
    """Return once the fleet is ready. It has `members` members, or else as many as it had.

    One that has had a Prometheus keeps it.
    """
    home.create()
    with home.locked():
        layout = home.layout()
        had = len(layout.member_ports)
        wanted = members or had or _DEFAULT_MEMBERS
        if wanted < had:
            raise LocalFleetError(
                f"The fleet in {home.path} has {had} members, and up never discards one. "
                "Leave out --members, or start afresh after fleethub down --purge."
            )
        run = home.run()
        same = wanted == had and (layout.prometheus or not prometheus)
        if same and run and run.ready and len(_processes(run)) == len(run.pids):
            report("The fleet is already running")
            return layout

        for program in ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"):
            find_program(program)
        layout.prometheus |= prometheus
        if layout.prometheus:
            find_program("prometheus")
        if _stop(run):
            report("Stopped the running fleet, to start it again in full")
        layout.member_ports |= {f"member-{number + 1}": None for number in range(had, wanted)}
        home.save_layout(layout)
        _supervise(home, report, timeout=300 + 60 * wanted)
        return home.layout()


def stop(home: Home, *, purge: bool) -> bool:
    """Stop the fleet, and say whether anything was running."""
    if not home.exists:
        return False
    with home.locked():
        was_running = _stop(home.run())
        if purge:
            home.purge()
    return was_running


def _supervise(home: Home, report: Callable[[str], None], timeout: float) -> None:
    run = Run(id=secrets.token_hex(16))
    home.save_run(run)
    with home.supervisor_log.open("wb") as log:
        supervisor = subprocess.Popen(
            [sys.executable, "-P", "-m", "localfleet.supervisor", home.path, run.id],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            # The whole fleet is on loopback, which a proxy could not reach.
            env={**os.environ, _RUN_VARIABLE: run.id, "no_proxy": "*", "NO_PROXY": "*"},
            start_new_session=True,
        )
    deadline = time.monotonic() + timeout
    try:
        while not run.ready:
            time.sleep(0.1)
            ended, shown = supervisor.poll() is not None, len(run.steps)
            run = home.run() or run
            for step in run.steps[shown:]:
                report(step)
            if ended:
                raise LocalFleetError(run.error or f"The fleet stopped while starting. See {home.supervisor_log}.")
            if time.monotonic() > deadline:
                raise LocalFleetError(f"The fleet was not ready after {timeout:.0f} s. Its logs are in {home.path}.")
    except BaseException:
        supervisor.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            supervisor.wait(60)
        _stop(home.run())
        raise


def _stop(run: Run | None) -> bool:
    if run is None or not (found := _processes(run)):
        return False
    # The supervisor stops the others in order. If it was killed, they get SIGTERM, and then SIGKILL.
    if found[0].pid == run.pids[0]:
        _end(run, found[:1], psutil.Process.terminate, timeout=60)
    _end(run, _processes(run), psutil.Process.terminate, timeout=5)
    _end(run, _processes(run), psutil.Process.kill, timeout=30)
    return True


def _end(run: Run, processes: list[psutil.Process], send: Callable[[psutil.Process], None], timeout: float) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            send(process)
    deadline = time.monotonic() + timeout
    while set(processes) & set(_processes(run)) and time.monotonic() < deadline:
        time.sleep(0.05)


def _processes(run: Run) -> list[psutil.Process]:
    """The run's processes that are still alive."""
    found = []
    for pid in run.pids:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.environ().get(_RUN_VARIABLE) == run.id:
                found.append(process)
    return found
