"""`fleethub convert`."""

from __future__ import annotations

from typing import Annotated

import typer

from fleet_api.kubefleet import convert as kubefleet
from fleet_api.manifests.paths import read_paths
from hub.cli.inputs import report_left_out
from hub.cli.options import Recursive
from hub.cli.terminal import print_yaml


def convert(
    files: Annotated[
        list[str], typer.Option("--filename", "-f", metavar="PATH", help="A file, a folder, or - for stdin.")
    ],
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="Chooses one of several, or renames the only one.")
    ] = None,
    recursive: Recursive = False,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAMESPACE", help="For the objects that name none.")
    ] = None,
) -> None:
    """Print the Placement for each KubeFleet placement, with its overrides and stages. It needs no hub.

    Whatever has no equivalent is named on stderr.

    Example: fleethub convert -R -f kubefleet/ > placement.yaml
    """
    placements, notes = kubefleet.convert(
        read_paths(files, recursive=recursive), name=name, default_namespace=namespace
    )
    report_left_out([], notes)
    print_yaml(placements)
