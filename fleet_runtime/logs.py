"""Logging for the hub, the worker and the agent: JSON lines, or plain text on a terminal."""

from __future__ import annotations

import logging
import sys
from datetime import UTC, datetime

import orjson

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message", "data"}


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage().encode(errors="replace").decode(),
            **{key: value for key, value in vars(record).items() if key not in _STANDARD_FIELDS},
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return orjson.dumps(line, default=str).decode()


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        # A message can quote a member's API server, whose words must not drive the terminal.
        return "".join(c if c.isprintable() else repr(c)[1:-1] for c in super().formatMessage(record))


def configure_logging(level: str = "INFO", format: str | None = None) -> None:
    """Sets up the process's logging. `format` is json or text; by default, text only on a terminal."""
    as_text = format == "text" or (format is None and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(_TextFormatter("%(asctime)s %(levelname)-7s %(message)s") if as_text else _JsonFormatter())
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    # These log every request or task, and at debug level their bodies, which can contain Secrets.
    for name in ("alembic", "celery", "httpcore", "httpx", "kombu", "kubernetes", "urllib3"):
        logging.getLogger(name).setLevel(logging.WARNING)
