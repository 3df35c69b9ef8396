"""The limits on input, each set well above real use, and counting an input against them."""

from dataclasses import dataclass

from fleet_api.errors import LimitError

MAX_REQUEST_BYTES = 128 * 1024 * 1024
"""A request body after decompression, and all the input of one placement."""
MAX_OBJECTS = 20_000
MAX_OBJECT_BYTES = 16 * 1024 * 1024
"""The limit on one manifest, as JSON. An API server takes 3 MiB by default."""
MAX_SPEC_VALUES = 100_000
"""Scalars, lists and mappings in a placement's spec, with its Helm values. Each could be an error to report."""
MAX_DEPTH = 200
"""Nesting within one manifest."""
MAX_ALIAS_NODES = 1_000_000
"""Nodes that YAML aliases may add to one input."""
MAX_VALUES = 5_000_000
"""Scalars, lists and mappings in one input. A few bytes can make one, so the size limit does not bound memory."""
MAX_CHART_BYTES = 64 * 1024 * 1024
"""A chart with its dependencies, unpacked."""
MAX_CHART_FILES = 10_000
MAX_FOLDER_DEPTH = 100
"""Folders within folders, in a repository or a tree."""
_SPLIT = "Split it into several placements."
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep, which is the limit."
TOO_LARGE = f"the input is over the limit of {MAX_REQUEST_BYTES // 2**20} MiB. {_SPLIT}"
TOO_WIDE = (
    f"the input is over the limit of {MAX_REQUEST_BYTES // 2**20} MiB, since a text with an emoji counts four "
    f"times, and one with another character beyond Latin-1 twice. {_SPLIT}"
)
OBJECT_TOO_LARGE = f"an object is over the limit of {MAX_OBJECT_BYTES // 2**20} MiB."
TOO_MANY_OBJECTS = f"the input is over the limit of {MAX_OBJECTS:,} objects. {_SPLIT}"
TOO_MANY_VALUES = f"the input is over the limit of {MAX_VALUES:,} values. {_SPLIT}"
TOO_MANY_ALIASED = f"YAML aliases expand past the limit of {MAX_ALIAS_NODES:,} values."


@dataclass(slots=True)
class InputBudget:
    """What is left of the limits. All files of one input draw on it as they are read, before the memory is spent."""

    size: int = MAX_REQUEST_BYTES
    values: int = MAX_VALUES
    aliased: int = MAX_ALIAS_NODES
    # Empty and skipped documents are not objects, so the exact count has to wait until they are known.
    documents: int = 5 * MAX_OBJECTS

    def check(self, where: str) -> None:
        for left, cause in (
            (self.size, TOO_LARGE),
            (self.aliased, TOO_MANY_ALIASED),
            (self.values, TOO_MANY_VALUES),
            (self.documents, TOO_MANY_OBJECTS),
        ):
            if left < 0:
                raise LimitError(f"{where}: {cause}")

    def widen(self, characters: int, where: str, *, emoji: bool) -> None:
        """For a text with a character beyond Latin-1. Python stores all of a text at the width of its widest."""
        self.size -= characters * (3 if emoji else 1)
        if self.size < 0:
            raise LimitError(f"{where}: {TOO_WIDE}")


class JsonValueCounter:
    """Counts the values of JSON piece by piece, before it is parsed: 128 MiB of `[],` would become gigabytes.

    Embedded dashboards are full of commas, so it leaves out what is within strings.
    """

    def __init__(self) -> None:
        self._within_string = self._after_backslash = False

    def count(self, piece: bytes) -> int:
        if self._after_backslash:
            piece = b"\\" + piece
        piece = piece.replace(b"\\\\", b"").replace(b'\\"', b"")
        self._after_backslash = piece.endswith(b"\\")
        parts = piece.split(b'"')
        outside = b"".join(parts[self._within_string :: 2])
        self._within_string ^= len(parts) % 2 == 0
        return separators_in(outside)


def separators_in(data: bytes) -> int:
    """At least as many as the values of the JSON, but for one."""
    return data.count(b",") + data.count(b"[") + data.count(b"{")
