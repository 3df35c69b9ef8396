"""A small cache for what never changes under its digest."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class Memo(Generic[_Value]):
    """Unlike `functools.lru_cache`, it leaves the transaction that loads a value out of the key."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: OrderedDict[str, _Value] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, digest: str, load: Callable[[], _Value]) -> _Value:
        with self._lock:
            if digest in self._values:
                self._values.move_to_end(digest)
                return self._values[digest]
        value = load()
        with self._lock:
            self._values[digest] = value
            if len(self._values) > self._size:
                self._values.popitem(last=False)
        return value
