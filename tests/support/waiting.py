"""Waiting on a condition instead of sleeping."""

import time


def eventually(check, timeout=60, interval=0.1):
    """Call `check` until it returns something true, and return that. An AssertionError counts as "not yet"."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        late = time.monotonic() > deadline
        try:
            result = check()
        except AssertionError:
            if late:
                raise
        else:
            if result:
                return result
            assert not late, f"still {result!r} after {timeout} s"
        time.sleep(interval)
