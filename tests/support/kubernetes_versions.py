"""`pytest --kubernetes VERSION`: the clusters run another version that conda-forge has, or the `oldest`."""

from localfleet.programs import KUBERNETES, OLDEST_KUBERNETES


def pytest_addoption(parser):
    parser.addoption(
        "--kubernetes",
        default=KUBERNETES,
        type=lambda version: OLDEST_KUBERNETES if version == "oldest" else version,
        help="the version of the test clusters, such as 1.25.3, or oldest",
    )
