"""The folder where a local fleet keeps its state, and what is recorded there."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from fleet_api.context import write_private
from fleet_runtime.secret_files import read_secret
from localfleet import LocalFleetError

_Saved = TypeVar("_Saved", bound=BaseModel)


class Layout(BaseModel):
    """What stays the same from one `up` to the next. A port is None until it has been chosen."""

    hub_port: int | None = None
    member_ports: dict[str, int | None] = {}
    prometheus: bool = False
    prometheus_port: int | None = None

    @property
    def hub_url(self) -> str:
        return f"http://127.0.0.1:{self.hub_port}"


class Run(BaseModel):
    """What the supervisor reports about one run. Its own pid is the first."""

    id: str
    pids: list[int] = []
    steps: list[str] = []
    ready: bool = False
    error: str | None = None


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def at(cls, path: Path | None) -> "Home":
        data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
        return cls((path or data / "fleethub" / "local").expanduser().resolve())

    @property
    def exists(self) -> bool:
        return (self.path / "fleet.json").exists()

    @property
    def hub_dir(self) -> Path:
        return self.path / "hub"

    @property
    def prometheus_dir(self) -> Path:
        return self.path / "prometheus"

    @property
    def admin_token_file(self) -> Path:
        return self.hub_dir / "admin-token"

    @property
    def supervisor_log(self) -> Path:
        return self.path / "supervisor.log"

    def admin_token(self) -> str:
        return read_secret(self.admin_token_file)

    def member_dir(self, member: str) -> Path:
        return self.path / member

    def create(self) -> None:
        """Take the folder for a fleet, unless it contains other files, which `purge` could then delete."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self.locked():
            if self.exists:
                return
            if any(self.path.iterdir()):
                raise LocalFleetError(f"{self.path} holds other files. Give --data-dir a new or empty folder.")
            self.save_layout(Layout())

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Make a second `up` or `down` wait for the first."""
        folder = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)

    def layout(self) -> Layout:
        return self._read("fleet.json", Layout) or Layout()

    def save_layout(self, layout: Layout) -> None:
        write_private(self.path / "fleet.json", layout.model_dump_json(indent=2))

    def run(self) -> Run | None:
        return self._read("run.json", Run)

    def save_run(self, run: Run) -> None:
        write_private(self.path / "run.json", run.model_dump_json(indent=2))

    def purge(self) -> None:
        """Delete what the fleet made. Files that someone else has put beside it stay."""
        for folder in [self.hub_dir, self.prometheus_dir, *map(self.member_dir, self.layout().member_ports)]:
            if folder.exists():
                shutil.rmtree(folder)
        for file in (self.supervisor_log, self.path / "run.json", self.path / "fleet.json"):
            file.unlink(missing_ok=True)
        if not any(self.path.iterdir()):
            self.path.rmdir()

    def _read(self, name: str, model: type[_Saved]) -> _Saved | None:
        try:
            return model.model_validate_json((self.path / name).read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise LocalFleetError(
                f"{self.path / name} is damaged. Restore it, or delete {self.path} to start a new fleet."
            ) from None
