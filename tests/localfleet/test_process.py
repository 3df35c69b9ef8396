import socket
import subprocess
import sys

import pytest

from localfleet import LocalFleetError
from localfleet.ports import reserve_port
from localfleet.process import Process


def python(code, tmp_path):
    process = Process("the child", [sys.executable, "-u", "-c", code], tmp_path / "child.log")
    process.start()
    return process


def test_waiting_on_a_program_that_died_shows_its_last_words(tmp_path):
    process = python("raise SystemExit('address in use')", tmp_path)

    with pytest.raises(LocalFleetError, match=r"(?s)the child exited with status 1.*address in use"):
        process.wait_until(lambda: False)


def test_a_program_that_ignores_the_request_to_stop_is_killed(tmp_path):
    process = python("import signal, time; signal.signal(15, signal.SIG_IGN); print('up'); time.sleep(120)", tmp_path)
    process.wait_until(process.output)

    process.stop(timeout=0.1)

    assert process.exit_status == -9


def test_a_child_does_not_inherit_the_settings_of_another_hub(tmp_path, monkeypatch):
    monkeypatch.setenv("FLEETHUB_DATABASE_URL", "sqlite:///production.db")
    process = python("import os; print(os.environ.get('FLEETHUB_DATABASE_URL'))", tmp_path)

    process.wait()

    assert process.output() == "None\n"


def test_a_reserved_port_is_given_to_nobody_else_even_while_unused():
    port = reserve_port()
    code = f"from localfleet.ports import reserve_port; print(reserve_port({port}))"

    assert reserve_port(port) != port
    assert int(subprocess.check_output([sys.executable, "-c", code], timeout=60)) != port


def test_a_preferred_port_that_is_in_use_is_passed_over():
    with socket.create_server(("127.0.0.1", 0)) as server:
        taken = server.getsockname()[1]
        assert reserve_port(taken) != taken
