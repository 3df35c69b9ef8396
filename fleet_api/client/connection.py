"""What every call shares: the connection, addresses, replies and pages."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self, TypeVar
from urllib.parse import quote

import orjson
from pydantic import ValidationError

from fleet_api.base import LENIENT, Model, Page
from fleet_api.context import load_context
from fleet_api.errors import FleethubError
from fleet_api.transport import Transport

_Reply = TypeVar("_Reply", bound=Model)


def path_of(*parts: str | int) -> str:
    # Dots are escaped too, or the name ".." would lead to another route.
    return "".join("/" + quote(str(part) or " ", safe="", errors="replace").replace(".", "%2E") for part in parts)


class Connection:
    def __init__(self, url: str, token: str, *, ca_file: str | None = None, timeout: float = 120) -> None:
        self._transport = Transport(url, token, ca_file=ca_file, timeout=timeout)
        self.url = self._transport.url

    @classmethod
    def from_context(cls, *, timeout: float = 120) -> Self:
        """The hub that FLEETHUB_URL and FLEETHUB_TOKEN name, else the saved one."""
        context = load_context()
        return cls(context.url, context.token, ca_file=context.ca_file, timeout=timeout)

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, reply: type[_Reply], method: str, path: str, body: Any = None, **options: Any) -> _Reply:
        content = self._transport.request(method, path, body, **options)
        try:
            return reply.model_validate(orjson.loads(content), context=LENIENT)
        except (ValidationError, orjson.JSONDecodeError):
            raise FleethubError(f"{self.url} did not answer as a fleethub hub does. Check the address.") from None

    def _pages(self, item: type[_Reply], path: str, **query: Any) -> Iterator[_Reply]:
        while True:
            page = self._call(Page[item], "GET", path, query=query)  # type: ignore[valid-type]
            yield from page.items
            if page.next is None:
                return
            query["cursor"] = page.next
