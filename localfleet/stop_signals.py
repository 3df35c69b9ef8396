"""Lets a long-running process clean up when it is asked to end."""

import signal
import sys
from types import FrameType


def exit_on_signals() -> None:
    """Turn the first SIGTERM, SIGINT or SIGHUP into SystemExit, and ignore later ones so that the clean-up ends."""
    numbers = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

    def leave(_number: int, _frame: FrameType | None) -> None:
        # A handler that does nothing, since children would inherit SIG_IGN.
        for number in numbers:
            signal.signal(number, lambda *_: None)
        sys.exit(0)

    for number in numbers:
        signal.signal(number, leave)
