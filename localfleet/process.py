"""Child processes with a log file, which can be stopped, killed, frozen and started again; and ending cleanly."""

import contextlib
import os
import pwd
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType

import psutil

from localfleet import LocalFleetError


@dataclass(eq=False)
class Process:
    """One program. `env` is added to our own environment; output is appended to `log`."""

    name: str
    command: Sequence[str | Path]
    log: Path
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: Path | None = None
    user: pwd.struct_passwd | None = None
    stop_signal: signal.Signals = signal.SIGTERM
    _child: subprocess.Popen[bytes] | None = field(default=None, init=False, repr=False)

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child and self.running else None

    @property
    def exit_status(self) -> int | None:
        return self._child.poll() if self._child else None

    def start(self) -> None:
        """Start the program unless it is running."""
        if self.running:
            return
        # Our own settings describe our hub, not the child's.
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("FLEETHUB_")}
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            try:
                self._child = subprocess.Popen(
                    self.command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=subprocess.STDOUT,
                    env={**inherited, **self.env},
                    cwd=self.cwd,
                    user=self.user.pw_uid if self.user else None,
                    group=self.user.pw_gid if self.user else None,
                    extra_groups=[] if self.user else None,
                )
            except OSError as error:
                raise LocalFleetError(f"Could not start {self.name} ({self.command[0]}): {error.strerror}.") from error

    def check_running(self) -> None:
        if not self.running:
            raise self._failure(f"exited with status {self.exit_status}")

    def wait_until(self, ready: Callable[[], object], timeout: float = 180) -> None:
        """Wait for `ready()` to be true, and fail with the log's end as soon as the program exits."""
        deadline = time.monotonic() + timeout
        while not ready():
            self.check_running()
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {timeout:.0f} s")
            time.sleep(0.1)

    def wait(self, timeout: float = 180) -> None:
        """Wait for a program that ends by itself, and fail unless it succeeds."""
        assert self._child, "not started"
        try:
            status = self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise self._failure(f"had not finished after {timeout:.0f} s") from None
        if status:
            raise self._failure(f"exited with status {status}")

    def stop(self, timeout: float = 20) -> None:
        """Ask the program to end, and kill it if it has not after `timeout` seconds."""
        if self._child is None or not self.running:
            return
        self._child.send_signal(self.stop_signal)
        self.thaw()
        try:
            self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        """End the program and its children with no chance to clean up."""
        self._signal_family(signal.SIGKILL)
        if self._child:
            self._child.wait(60)

    def restart(self) -> None:
        self.stop()
        self.start()

    def freeze(self) -> None:
        """Suspend the program: its sockets stay open and nothing answers."""
        self._signal_family(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal_family(signal.SIGCONT)

    def output(self, last_lines: int | None = None) -> str:
        text = self.log.read_text(encoding="utf-8", errors="replace") if self.log.exists() else ""
        return text if last_lines is None else "\n".join(text.splitlines()[-last_lines:])

    def _signal_family(self, number: signal.Signals) -> None:
        if (pid := self.pid) is None:
            return
        with contextlib.suppress(psutil.NoSuchProcess):
            parent = psutil.Process(pid)
            for process in [parent, *parent.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(number)

    def _failure(self, what: str) -> LocalFleetError:
        return LocalFleetError(f"{self.name} {what}. The end of {self.log}:\n{self.output(15)}")


def exit_on_signals() -> None:
    """Turn the first SIGTERM, SIGINT or SIGHUP into SystemExit, and ignore later ones so that the clean-up ends."""
    numbers = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

    def leave(_number: int, _frame: FrameType | None) -> None:
        # A handler that does nothing, since children would inherit SIG_IGN.
        for number in numbers:
            signal.signal(number, lambda *_: None)
        sys.exit(0)

    for number in numbers:
        signal.signal(number, leave)
