"""Runs one control plane in the foreground, such as a container's main process: python -m localfleet.standalone."""

import argparse
import sys
import time
from pathlib import Path

from fleet_api.errors import FleethubError
from localfleet.control_plane import ControlPlane
from localfleet.process import exit_on_signals


def _main() -> None:
    parser = argparse.ArgumentParser(prog="python -m localfleet.standalone", description="Run one control plane.")
    parser.add_argument("--data-dir", type=Path, required=True, help="holds the state, the logs and the kubeconfigs")
    parser.add_argument("--name", help="the cluster's name in its kubeconfigs")
    parser.add_argument("--port", type=int, default=6443)
    parser.add_argument("--bind-address", default="127.0.0.1")
    parser.add_argument("--server-name", action="append", default=[], help="another name for the certificate")
    options = parser.parse_args()

    exit_on_signals()
    with ControlPlane(
        options.data_dir,
        name=options.name,
        port=options.port,
        bind_address=options.bind_address,
        server_names=options.server_name,
    ) as plane:
        print(f"{plane.name} is ready on port {plane.port}; its kubeconfig is {plane.kubeconfig}", flush=True)
        while True:
            time.sleep(1)
            for process in plane.processes:
                process.check_running()


if __name__ == "__main__":
    try:
        _main()
    except FleethubError as error:
        sys.exit(str(error))
