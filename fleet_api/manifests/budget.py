"""Counting one input against the limits while it is read, so that a refusal comes before the memory is spent."""

from dataclasses import dataclass

from fleet_api.errors import LimitError
from fleet_api.limits import MAX_ALIAS_NODES, MAX_DEPTH, MAX_OBJECTS, MAX_REQUEST_BYTES, MAX_VALUES

_SPLIT = "Split it into several placements."
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep, which is the limit."
TOO_LARGE = f"the input is over the limit of {MAX_REQUEST_BYTES // 2**20} MiB. {_SPLIT}"
TOO_MANY_OBJECTS = f"the input is over the limit of {MAX_OBJECTS:,} objects. {_SPLIT}"
TOO_MANY_VALUES = f"the input is over the limit of {MAX_VALUES:,} values. {_SPLIT}"
TOO_MANY_ALIASED = f"YAML aliases expand past the limit of {MAX_ALIAS_NODES:,} values."


@dataclass(slots=True)
class Budget:
    """What is left. All the files of one input share it."""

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
