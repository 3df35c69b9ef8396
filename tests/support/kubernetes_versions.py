"""`pytest --kubernetes VERSION`: the clusters run another version that conda-forge has, or the `oldest`.

A test that is marked `kubernetes(22)` is skipped before 1.22.
"""

import pytest

from fleet_runtime.pinned_programs import KUBERNETES, OLDEST_KUBERNETES


def pytest_addoption(parser):
    parser.addoption(
        "--kubernetes",
        default=KUBERNETES,
        type=lambda version: OLDEST_KUBERNETES if version == "oldest" else version,
        help="the version of the test clusters, such as 1.25.3, or oldest",
    )


def pytest_collection_modifyitems(config, items):
    minor = int(config.option.kubernetes.split(".")[1])
    for item in items:
        if (needed := item.get_closest_marker("kubernetes")) and minor < needed.args[0]:
            item.add_marker(pytest.mark.skip(f"it needs Kubernetes 1.{needed.args[0]}"))
