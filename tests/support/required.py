import os

import pytest


def missing(what, setting):
    """Skip the test for lack of something, or fail it if the setting is on, as it is in CI."""
    __tracebackhide__ = True
    if os.environ.get(setting):
        pytest.fail(f"{what}. {setting} forbids skipping.")
    pytest.skip(what)
