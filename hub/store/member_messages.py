"""Hiding secret values in what an agent says of a placed resource. An agent knows only the Secret that it applies."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pydantic import JsonValue

from fleet_api.identity import Identity
from fleet_api.masking import MASK, Masker, is_secret_path, mask_values
from fleet_api.models.resources import Drift, FieldDiff, Hunk
from fleet_api.models.troubleshooting import Findings
from hub.decisions.revisions.secret_values import ObjectSecrets, SecretValues
from hub.store import blobs
from hub.store.schema import BindingRow, MemberRow, ResourceRow
from hub.store.secret_values import secret_values_by_placement, secrets_by_binding
from hub.store.transaction import Txn

# An agent's summary of drift quotes the start of each value, or a piece from the middle of a long one.
_QUOTED_DRIFT = Masker(patterns=[re.compile(r"/\S* is (.*?) on the member and (.*?) on the hub(?=; |\.$|$)")])


@dataclass
class MessageMasker:
    """A masker of secret values in what an agent says about one object on one member."""

    identity: Identity
    placement: SecretValues
    secrets: Masker
    """For the values of the Secrets that the placement has on that member."""
    own: ObjectSecrets | None
    """None if the placement hides nothing outside Secrets, or the object's manifest is unknown."""

    @cached_property
    def _names(self) -> list[str]:
        return [str(self.identity), *self.identity]

    def text(self, text: str) -> str:
        if text and self.own and self.own.hides_a_field:
            text = self.own.in_messages.mask(_QUOTED_DRIFT.mask(text), readable=self._names)
        return self._in_any_object(text)

    def _in_any_object(self, text: str) -> str:
        for masker in (self.placement.in_messages, self.secrets):
            text = masker.mask(text, readable=self._names)
        return text

    def value(self, value: JsonValue) -> JsonValue:
        if isinstance(value, dict):
            return {self.secrets.mask(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if value is None or isinstance(value, bool):
            return value
        masked = self.text(str(value))
        return value if masked == str(value) else masked

    def drift(self, drift: Drift) -> Drift:
        return Drift.of(self.field(drift.as_diff()))

    def field(self, field: FieldDiff) -> FieldDiff:
        # The agent hides these too. The hub does not depend on that.
        if self.identity.is_secret and is_secret_path(field.path):
            before, after = mask_values(field.before), mask_values(field.after)
            field = FieldDiff(path=field.path, before=before, after=after, omitted_after=field.omitted_after)
        if self.own:
            field = self.own.from_member(field)
        values = {"before": self.value(field.before), "after": self.value(field.after), "item": self.value(field.item)}
        hunks = field.hunks and list(map(self._hunk, field.hunks))
        if hunks != field.hunks:
            # The values are excerpts, which may have a part of the secret that is too short to be found.
            values |= {"before": MASK, "after": MASK}
        return field.model_copy(update={**values, "hunks": hunks})

    def _hunk(self, hunk: Hunk) -> Hunk:
        """Mask a hunk. A secret value may begin or end in the context, so each side is searched along with that."""
        parts = hunk.model_dump(include={"leading", "removed", "added", "trailing"})
        masked = {name: self._in_any_object(text) for name, text in parts.items()}
        for side in ("removed", "added"):
            whole = self._in_any_object(hunk.leading + parts[side] + hunk.trailing)
            if whole != masked["leading"] + masked[side] + masked["trailing"]:
                return Hunk(line=hunk.line, offset=hunk.offset, removed=MASK, added=MASK)
        return hunk.model_copy(update=masked)

    def findings(self, found: Findings) -> Findings:
        masked = found.model_copy(deep=True)
        masked.status, masked.notes = self.value(found.status), list(map(self.text, found.notes))
        for event in masked.events:
            event.reason, event.message = self.text(event.reason), self.text(event.message)
        for container in (container for each in masked.objects for container in each.containers):
            container.name, container.image = self.text(container.name), self.text(container.image)
        for log in masked.logs:
            # As one text, so that a value of several lines is found, and no line is taken to be cut short.
            text = self._in_any_object("\n".join([*log.lines, ""]))
            log.lines, log.error = (
                text.removesuffix("\n").split("\n") if log.lines else [],
                log.error and self.text(log.error),
            )
        return masked


def message_maskers(txn: Txn, rows: Sequence[ResourceRow]) -> dict[int, MessageMasker]:
    """Returns a masker for each placed resource, by id, in the same few statements however many there are."""
    placements = secret_values_by_placement(txn, {row.placement_id for row in rows})
    secrets = secrets_by_binding(txn, {row.binding_id for row in rows})
    digests = {
        row.id: list(dict.fromkeys(filter(None, (row.desired, row.last_applied, row.unconfirmed))))
        for row in rows
        if placements[row.placement_id]
    }
    manifests = blobs.load_manifests(txn, (digest for each in digests.values() for digest in each))
    # Many members have the same object.
    shared: dict[tuple[int, *tuple[str, ...]], ObjectSecrets] = {}
    maskers = {}
    for row in rows:
        placement = placements[row.placement_id]
        loaded = [each for each in digests.get(row.id, ()) if each in manifests]
        if loaded and (row.placement_id, *loaded) not in shared:
            shared[row.placement_id, *loaded] = placement.of_object(*(manifests[each] for each in loaded))
        own = shared.get((row.placement_id, *loaded))
        maskers[row.id] = MessageMasker(Identity.parse(row.key), placement, secrets[row.binding_id], own)
    return maskers


def masker_for_object(txn: Txn, placement_id: int, member: str, key: str) -> MessageMasker:
    """Returns the masker for one object, which may have left the member since."""
    where = BindingRow.placement_id == placement_id, MemberRow.name == member, ResourceRow.key == key
    placed = ResourceRow.query().join_from(ResourceRow, BindingRow).join_from(BindingRow, MemberRow).where(*where)
    if row := txn.row(placed):
        return message_maskers(txn, [row])[row.id]
    placement = secret_values_by_placement(txn, [placement_id])[placement_id]
    return MessageMasker(Identity.parse(key), placement, Masker(), None)
