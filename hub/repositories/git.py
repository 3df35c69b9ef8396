"""Running git on a remote that is not trusted: with none of the hub's own settings, and bounded in time and size."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from fleet_api.errors import FleethubError
from fleet_api.masking import MASK
from fleet_api.models.repositories import Credentials

_INHERITED = ("PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_MAX_OUTPUT_BYTES = 32 * 1024 * 1024
_SHOWN_CHARACTERS = 600
# A file, since git keeps settings in the environment from the process that serves a local path.
_CONFIG = """
[safe]
directory = *
[fetch]
unpackLimit = 1
[gc]
auto = 0
[maintenance]
auto = false
[core]
logAllRefUpdates = false
fsync = none
"""
_PASSWORD_HELPER = r"""!f() { printf 'username=%s\npassword=%s\n' "$REMOTE_USERNAME" "$REMOTE_PASSWORD"; }; f"""


class GitError(FleethubError):
    """The remote cannot be read."""


class InterruptedSyncError(Exception):
    """The worker is stopping, or the repository was paused, changed or taken over by another worker."""


@dataclass(frozen=True)
class Git:
    folder: Path
    environment: dict[str, str]
    seconds: float
    deadline: float
    check_interrupted: Callable[[], None]
    password: str | None

    def __call__(self, *arguments: str, check: Callable[[], None] = lambda: None) -> bytes:
        """`check` is called while git runs, and stops it by raising."""
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            process = subprocess.Popen(
                ["git", *arguments],
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )
            try:
                while process.returncode is None:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(0.1)
                    check()
                    self._check(running=process.returncode is None, printed=output.tell() + errors.tell())
            finally:
                if process.returncode is None:
                    # The whole group, or ssh would stay connected.
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
            output.seek(0)
            errors.seek(0)
            if process.returncode:
                raise GitError(self._cause(errors.read().decode(errors="replace")))
            return output.read()

    def _check(self, *, running: bool, printed: int) -> None:
        self.check_interrupted()
        if running and time.monotonic() > self.deadline:
            raise GitError(f"git did not finish within {self.seconds:g} s (FLEETHUB_GIT_TIMEOUT_SECONDS).")
        if printed > _MAX_OUTPUT_BYTES:
            raise GitError(f"its list of refs or files is over the limit of {_MAX_OUTPUT_BYTES >> 20} MiB.")

    def _cause(self, text: str) -> str:
        if "could not read Username" in text:
            return "the server asks for a password. Add the repository again with --replace and --password-file."
        text = text.replace(self.password, MASK) if self.password else text
        text = text.replace("\0", " ")  # SQL text cannot hold it.
        # What follows is git's general advice.
        words = text.partition("fatal: Could not read from remote")[0].replace("fatal: ", "").replace("@@", "").split()
        return " ".join(words)[-_SHOWN_CHARACTERS:] or "git gave no reason."


def network_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.upper() in _INHERITED}


@contextlib.contextmanager
def open_git(
    folder: Path, url: str, credentials: Credentials, seconds: float, check_interrupted: Callable[[], None]
) -> Iterator[Git]:
    """The repository is `folder`/git, and its working tree `folder`/tree. All calls together may take `seconds`."""
    if not shutil.which("git"):
        raise GitError("git is not on the worker's PATH. Install it.")
    (folder / "config").write_text(_CONFIG)
    environment = network_environment() | {
        "HOME": str(folder),
        "LC_ALL": "C",
        "GIT_DIR": str(folder / "git"),
        "GIT_WORK_TREE": str(folder / "tree"),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CONFIG_GLOBAL": str(folder / "config"),
        "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",
        "GIT_TERMINAL_PROMPT": "0",
        # These, and ssh's own timers, end a git whose worker was killed.
        "GIT_HTTP_LOW_SPEED_LIMIT": "1",
        "GIT_HTTP_LOW_SPEED_TIME": str(int(seconds) + 5),
    }
    if credentials.password:
        # For this server only, so that a redirect does not take the password elsewhere.
        server = urlsplit(url)
        environment |= {
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": f"credential.{server.scheme}://{server.netloc}.helper",
            "GIT_CONFIG_VALUE_0": _PASSWORD_HELPER,
            "REMOTE_USERNAME": credentials.username or "git",
            "REMOTE_PASSWORD": credentials.password,
        }
    with contextlib.ExitStack() as files:
        if credentials.ca:
            environment["GIT_SSL_CAINFO"] = files.enter_context(_in_memory(credentials.ca))
        options = {
            "IdentityFile": files.enter_context(_in_memory(credentials.ssh_key or "")),
            "UserKnownHostsFile": files.enter_context(_in_memory(credentials.known_hosts or "")),
            "GlobalKnownHostsFile": os.devnull,
            "StrictHostKeyChecking": "yes",
            "UpdateHostKeys": "no",
            "IdentitiesOnly": "yes",
            "BatchMode": "yes",
            "ConnectTimeout": str(int(seconds) + 5),
            "ServerAliveInterval": "30",
        }
        environment["GIT_SSH_COMMAND"] = shlex.join(
            ["ssh", "-F", os.devnull, *map("-o{0[0]}={0[1]}".format, options.items())]
        )
        yield Git(folder, environment, seconds, time.monotonic() + seconds, check_interrupted, credentials.password)


@contextlib.contextmanager
def _in_memory(text: str) -> Iterator[str]:
    """A path for a key that must not reach a disk. It names this process, as ssh closes the files that it inherits."""
    with open(os.memfd_create("fleethub"), "w") as file:
        os.fchmod(file.fileno(), 0o600)
        # ssh refuses a key with Windows line ends, or with no line end after it.
        file.write("".join(f"{line}\n" for line in text.splitlines()))
        file.flush()
        yield f"/proc/{os.getpid()}/fd/{file.fileno()}"
