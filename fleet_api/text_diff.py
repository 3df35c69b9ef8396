"""Comparing two sequences, and two texts line by line."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein, Postfix, Prefix

from fleet_api.models.resources import Hunk

# Matching takes time in proportion to the product of both lengths: about a second for this many pairs.
_MOST_PAIRS = 20_000_000_000
_CONTEXT_LINES = 2
_LONG_LINE = 200
_CONTEXT_IN_A_LONG_LINE = 40
_WINDOW = _CONTEXT_LINES * _LONG_LINE + 1
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
# A long line, such as a whole JSON document, is compared in the pieces between these characters.
_PIECE = re.compile(r"[^,; \n]*[,; \n]|[^,; \n]+")


class Edit(NamedTuple):
    """The positions in the old sequence whose items are replaced, and those of the items that replace them."""

    old: range
    new: range


def edits(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[Edit]:
    """The stretches in which two sequences differ, in order. Between them the sequences are equal."""
    old_start = new_start = 0
    for old_index, new_index in (*_matches(old, new), (len(old), len(new))):
        if old_index > old_start or new_index > new_start:
            yield Edit(range(old_start, old_index), range(new_start, new_index))
        old_start, new_start = old_index + 1, new_index + 1


def _matches(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """The positions of the items that stay. Sequences too long to match still keep their common start and end."""
    codes = {item: code for code, item in enumerate(set(old).intersection(new))}
    # An item that only one side has cannot match. Left in, it could make replacing a common item look as cheap.
    old_indexes = [index for index, item in enumerate(old) if item in codes]
    new_indexes = [index for index, item in enumerate(new) if item in codes]
    old_codes = [codes[old[index]] for index in old_indexes]
    new_codes = [codes[new[index]] for index in new_indexes]
    start, end = _common_ends(old_codes, new_codes)
    old_end, new_end = len(old_codes) - end, len(new_codes) - end
    yield from zip(old_indexes[:start], new_indexes[:start], strict=True)
    if (old_end - start) * (new_end - start) <= _MOST_PAIRS:
        for block in Levenshtein.opcodes(old_codes[start:old_end], new_codes[start:new_end]).as_matching_blocks():
            pairs = ((start + block.a + step, start + block.b + step) for step in range(block.size))
            yield from ((old_indexes[a], new_indexes[b]) for a, b in pairs)
    yield from zip(old_indexes[old_end:], new_indexes[new_end:], strict=True)


def _common_ends(old: Sequence[Hashable], new: Sequence[Hashable]) -> tuple[int, int]:
    """How many items two sequences share at their start, and how many more at their end."""
    start = Prefix.similarity(old, new)
    return start, Postfix.similarity(old[start:], new[start:])


def hunks(before: str, after: str) -> list[Hunk]:
    """Every place in which two texts differ, with a little of the text around it."""
    found = [part for edit in _text_edits(before, after, _LINE) for part in _narrowed(edit, before, after)]
    result, line, shown_up_to, counted_up_to = [], 1, 0, 0
    next_starts = [*(edit.old.start for edit in found[1:]), len(before)]
    for (old, new), next_start in zip(found, next_starts, strict=False):
        line += before.count("\n", counted_up_to, old.start)
        counted_up_to = old.start
        leading = _leading_context(before, old.start, shown_up_to)
        ends_within_line = any(end and text[end - 1] != "\n" for text, end in ((before, old.stop), (after, new.stop)))
        trailing = _trailing_context(before[old.stop : min(next_start, old.stop + _WINDOW)], ends_within_line)
        shown_up_to = old.stop + len(trailing) if trailing.endswith("\n") else old.stop
        removed, added = before[old.start : old.stop], after[new.start : new.stop]
        result.append(
            Hunk(line=line, offset=old.start, leading=leading, removed=removed, added=added, trailing=trailing)
        )
    return result


def _text_edits(before: str, after: str, unit: re.Pattern[str]) -> Iterator[Edit]:
    """The edits between two texts that are compared unit by unit, as positions of characters."""
    old_units, new_units = unit.findall(before), unit.findall(after)
    old_offsets = list(accumulate(map(len, old_units), initial=0))
    new_offsets = list(accumulate(map(len, new_units), initial=0))
    for old, new in edits(old_units, new_units):
        yield Edit(
            range(old_offsets[old.start], old_offsets[old.stop]), range(new_offsets[new.start], new_offsets[new.stop])
        )


def _narrowed(edit: Edit, before: str, after: str) -> Iterator[Edit]:
    """An edit of whole lines, or of just the parts that differ if a line is too long for a reader to find them."""
    removed, added = before[edit.old.start : edit.old.stop], after[edit.new.start : edit.new.stop]
    if not all(max(map(len, text.split("\n"))) > _LONG_LINE for text in (removed, added)):
        yield edit
        return
    for old, new in _text_edits(removed, added, _PIECE):
        start = end = 0
        if min(len(old), len(new)) > _LONG_LINE:
            start, end = _common_ends(removed[old.start : old.stop], added[new.start : new.stop])
        yield Edit(
            range(edit.old.start + old.start + start, edit.old.start + old.stop - end),
            range(edit.new.start + new.start + start, edit.new.start + new.stop - end),
        )


def _leading_context(text: str, position: int, earliest: int) -> str:
    window = text[max(earliest, position - _WINDOW) : position]
    if position and text[position - 1] != "\n":
        return window.rpartition("\n")[2][-_CONTEXT_IN_A_LONG_LINE:]
    lines = _LINE.findall(window)[-_CONTEXT_LINES:]
    return "".join(lines) if all(len(line) <= _LONG_LINE for line in lines) else ""


def _trailing_context(window: str, starts_within_line: bool) -> str:
    lines = _LINE.findall(window)
    if starts_within_line:
        return "".join(lines[:1])[:_CONTEXT_IN_A_LONG_LINE]
    return "".join(lines[:_CONTEXT_LINES]) if all(len(line) <= _LONG_LINE for line in lines[:_CONTEXT_LINES]) else ""
