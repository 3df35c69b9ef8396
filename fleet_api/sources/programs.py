"""Running helm, kustomize and kubectl.

Callers join a user's text to its option with `=`, or put it after `--`, so that it never becomes an option itself.
"""

import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO

from fleet_api.errors import FleethubError, InputError
from fleet_api.limits import MAX_REQUEST_BYTES
from fleet_api.masking import MASK

_TIMEOUT_SECONDS = 600
_SHOWN_CHARACTERS = 4000
# Where kustomize and Go's YAML libraries quote their input, which may be a Secret's value.
_QUOTED_INPUT = re.compile(
    r"(?<=literal sources ).*(?=, expected key=value)"
    r"|(?<=line )\[[\d ]+\](?= has invalid utf8)|(?<=invalid utf8 bytes : ).*"
    r"|(?<=unknown anchor ').*(?=' referenced)|(?<=!!str `).*?(?=` into)"
    r"|(?<=with config: `)(?s:.*?)(?=\n`)|(?<=\[patch: ).*"
    r"|(?<=invalid map key: ).*"
)


@dataclass(frozen=True)
class ProgramResult:
    succeeded: bool
    output: bytes
    """Cut off one byte past the limit on input, for the reader to refuse."""
    messages: list[str]

    def failure(self, what: str) -> InputError:
        shown = _QUOTED_INPUT.sub(MASK, "\n".join(self.messages))
        return InputError(f"{what}:\n" + (shown[-_SHOWN_CHARACTERS:] or "it gave no reason"))


def run(
    program: str, arguments: Sequence[str], stdin: bytes | None = None, *, environment: Mapping[str, str] | None = None
) -> ProgramResult:
    command = [find(program), *arguments]
    with _output_file() as output:
        try:
            # The shell passes `<(sops -d FILE)` as an open descriptor. Python's own are closed anyway.
            result = subprocess.run(
                command,
                input=stdin,
                env=environment,
                close_fds=False,
                stdout=output,
                stderr=subprocess.PIPE,
                timeout=_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise FleethubError(f"{program} did not finish within {_TIMEOUT_SECONDS} seconds.") from None
        except (OSError, ValueError) as error:
            raise FleethubError(f"Cannot run {command[0]}: {error}") from None
        output.seek(0)
        messages = [line for line in result.stderr.decode(errors="replace").splitlines() if line.strip()]
        return ProgramResult(result.returncode == 0, output.read(MAX_REQUEST_BYTES + 1), messages)


def _output_file() -> IO[bytes]:
    """In memory where the system allows, since the output may hold what SOPS has decrypted."""
    return open(os.memfd_create("output"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


def find(program: str) -> str:
    if on_path := shutil.which(program):
        return on_path
    if not importlib.util.find_spec("rattler"):
        raise FleethubError(f"{program} is not on the PATH. Install it, or install fleethub[local], which fetches it.")
    from localfleet.programs import find_program

    return str(find_program(program))
