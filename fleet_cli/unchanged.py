"""Passing over the inputs that the hub knows to be unchanged, for `apply` and `sync`."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable

from fleet_api.base import Model
from fleet_api.client import Client
from fleet_api.errors import FleethubError
from fleet_api.input_records import InputRecord
from fleet_api.models.inputs import UnchangedInput
from fleet_api.models.placements import ApplyResult, Skipped
from fleet_runtime.read_log import ReadLog
from fleet_sources.unchanged import Rereader, record_of


class ReadSummary(Model):
    """What a command prints of an input that it has read, and so has to print of one that it passes over."""

    contents: str = ""
    """Such as "1 chart and 3 objects"."""
    skipped: list[Skipped] = []
    notes: list[str] = []

    def record(self, key: str, log: ReadLog) -> InputRecord | None:
        # A file's name may be no text, and cannot be sent then.
        with contextlib.suppress(ValueError):
            return record_of(key, log, self.model_dump_json())
        return None

    @classmethod
    def of(cls, unchanged: UnchangedInput) -> ReadSummary:
        with contextlib.suppress(ValueError):
            return cls.model_validate_json(unchanged.summary)
        return cls()


def find_unchanged(
    client: Client, keys: Collection[str], folders: Iterable[str], *, with_status: bool
) -> dict[str, UnchangedInput]:
    """By key. If the hub refuses or is away, none is: a mistake in the files is then named before that."""
    rereader = Rereader(folders)
    with contextlib.suppress(FleethubError):
        digests = {key: rereader.digest(key, reads) for key, reads in client.input_reads(keys).items()}
        return client.unchanged_inputs({key: each for key, each in digests.items() if each}, with_status=with_status)
    return {}


def result_of(unchanged: UnchangedInput) -> ApplyResult | None:
    """The reply that an apply would have got, if the hub has given the placement."""
    if unchanged.placement is None:
        return None
    # Its parts have been validated, and building another validator would be a tenth of the command's time.
    return ApplyResult.model_construct(
        **dict(unchanged.placement), result="Unchanged", skipped=unchanged.skipped, notes=unchanged.notes
    )
