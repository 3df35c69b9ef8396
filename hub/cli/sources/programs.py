"""Running helm, kustomize and kubectl.

Callers join a user's text to its option with `=`, or put it after `--`, so that it never becomes an option itself.
"""

from __future__ import annotations

import importlib.util
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

from fleet_api.errors import FleethubError, InputError
from fleet_api.limits import MAX_REQUEST_BYTES

_TIMEOUT_SECONDS = 600
_SHOWN_CHARACTERS = 4000


@dataclass(frozen=True)
class Outcome:
    succeeded: bool
    output: bytes
    """Cut off one byte past the limit on input, for the reader to refuse."""
    messages: list[str]

    def failure(self, what: str) -> InputError:
        return InputError(f"{what}:\n" + ("\n".join(self.messages)[-_SHOWN_CHARACTERS:] or "it gave no reason"))


def run(program: str, arguments: Sequence[str]) -> Outcome:
    command = [_find(program), *arguments]
    with tempfile.TemporaryFile() as output:
        try:
            result = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, timeout=_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise FleethubError(f"{program} did not finish within {_TIMEOUT_SECONDS} seconds.") from None
        except (OSError, ValueError) as error:
            raise FleethubError(f"Cannot run {command[0]}: {error}") from None
        output.seek(0)
        messages = [line for line in result.stderr.decode(errors="replace").splitlines() if line.strip()]
        return Outcome(result.returncode == 0, output.read(MAX_REQUEST_BYTES + 1), messages)


def _find(program: str) -> str:
    if on_path := shutil.which(program):
        return on_path
    if not importlib.util.find_spec("rattler"):
        raise FleethubError(f"{program} is not on the PATH. Install it, or install fleethub[local], which fetches it.")
    from localfleet.programs import find_program

    return str(find_program(program))
