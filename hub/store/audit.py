"""The audit trail's entry for one request, filled in as the request goes on."""

from __future__ import annotations

import re
from dataclasses import dataclass

from fleet_api.models.access import AuditOutcome
from fleet_api.models.members import CallerKind
from hub.store.rows import Values
from hub.store.schema import AuditRow

# People paste a token where its name belongs, as in `fleethub token revoke`, and the refusal quotes it.
_TOKEN = re.compile(r"fhs?_[\w-]{43}")


@dataclass
class AuditDraft:
    action: str
    object: str
    address: str | None = None
    actor: str = ""
    actor_kind: CallerKind | None = None
    subject: str | None = None
    recorded: bool = False
    """It was committed along with the change that it tells of."""

    def values(self, now: float, outcome: AuditOutcome, detail: str) -> Values:
        return {
            AuditRow.time: now,
            AuditRow.actor: self.actor,
            AuditRow.actor_kind: self.actor_kind,
            AuditRow.subject: self.subject,
            AuditRow.action: self.action,
            AuditRow.object: storable(_TOKEN.sub("(a token)", self.object), 300),
            AuditRow.outcome: outcome,
            AuditRow.detail: storable(_TOKEN.sub("(a token)", detail), 1000),
            AuditRow.address: self.address and storable(self.address, 100),
        }


def storable(text: str, length: int) -> str:
    """A caller chose it. SQL text can hold neither NUL nor half a surrogate pair."""
    return "".join(each if each.isprintable() else " " for each in text[:length])
