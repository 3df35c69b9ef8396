"""Running the rounds of checks when they are due, each on a thread of its own.

They do not go through Celery: with any fixed pool, enough calls to an endpoint that hangs would hold all of it.
"""

from __future__ import annotations

import logging
import threading

from fleet_api.errors import FleethubError
from hub import metrics
from hub.check_task import rounds
from hub.check_task.calls import measure
from hub.store.database import Database

_log = logging.getLogger(__name__)
_LOOK_SECONDS, _SHORTEST_PAUSE = 1.0, 0.1
# This bounds the threads and sockets that one endpoint can hold. Checks of other endpoints never wait for them.
_ROUNDS_AN_ENDPOINT = 32


class Checker:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._under_way: dict[int, tuple[str | None, threading.Thread]] = {}

    def start(self, stopping: threading.Event) -> None:
        threading.Thread(target=self._keep_looking, args=[stopping], name="checks", daemon=True).start()

    def _keep_looking(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            try:
                pause = self.start_due_rounds()
            except FleethubError:
                pause = _LOOK_SECONDS  # The sweep logs that the database is unreachable.
            except Exception:
                pause = _LOOK_SECONDS
                _log.exception("Looking for checks failed, and will be tried again")
            stopping.wait(pause)

    def start_due_rounds(self) -> float:
        """Returns how soon to look again."""
        self._under_way = {id: each for id, each in self._under_way.items() if each[1].is_alive()}
        now, running = self._database.read(rounds.running_checks)
        for check in (each for each in running if (each.due_at or 0) <= now and each.id not in self._under_way):
            endpoint = check.task.endpoint
            if sum(other == endpoint for other, _ in self._under_way.values()) < _ROUNDS_AN_ENDPOINT:
                thread = threading.Thread(target=self._run, args=[check.id], name=f"check-{check.id}", daemon=True)
                self._under_way[check.id] = endpoint, thread
                thread.start()
        waits = [each.due_at - now for each in running if each.due_at and each.due_at > now]
        # A round that has just been started is next due within its interval, which the claim hides until it ends.
        return max(_SHORTEST_PAUSE, min([_LOOK_SECONDS / 2 if running else _LOOK_SECONDS, *waits]))

    def _run(self, id: int) -> None:
        try:
            with metrics.TASK_SECONDS.labels("check").time(), metrics.TASK_FAILURES.labels("check").count_exceptions():
                run_round(self._database, id)
        except FleethubError as error:
            _log.warning("%s", error, extra={"task": "check"})
        except Exception as error:
            # Its message could quote the endpoint's address.
            _log.error("A round of a check failed with %s, and will be tried again", type(error).__name__)


def run_round(database: Database, id: int) -> None:
    if claimed := database.write(rounds.claim, id):
        database.write(rounds.record, claimed, measure(claimed))
