"""The command line in this process, which spares each call the start of Python."""

import json

from typer.testing import CliRunner

from fleet_cli.main import app


def run_cli(*args, env=None, input=None, status=0):
    """`input` is text, bytes or a list of documents. An exception that would be a traceback fails the test."""
    __tracebackhide__ = True
    if isinstance(input, list):
        input = json.dumps({"apiVersion": "v1", "kind": "List", "items": input})
    words = [str(arg) for arg in args]
    result = CliRunner().invoke(app, words, env=env, input=input, catch_exceptions=False, prog_name="fleethub")
    assert result.exit_code == status, f"{words} gave {result.exit_code}:\n{result.output}"
    return result


class CommandLine:
    """`run_cli` as the admin of a `Fleet`."""

    def __init__(self, fleet):
        context_file = fleet.env["FLEETHUB_CONTEXT_FILE"]
        self.env = {"FLEETHUB_URL": fleet.url, "FLEETHUB_TOKEN": fleet.token, "FLEETHUB_CONTEXT_FILE": context_file}

    def __call__(self, *args, env=None, **options):
        __tracebackhide__ = True
        return run_cli(*args, env=self.env | (env or {}), **options)

    def json(self, *args, **options):
        return json.loads(self(*args, "-o", "json", **options).stdout)
