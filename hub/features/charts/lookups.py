"""Helm's `lookup`, answered by a member's agent, within the limits of whoever submitted the revision."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set
from functools import cache

from fleet_api.base import Manifest
from fleet_api.errors import FleethubError, InputError
from fleet_api.identity import Identity
from fleet_api.models.charts import Lookup, LookupReply, LookupResult, ObjectQuery
from fleet_api.steps import object_key
from hub.decisions.revisions.refs import canonical
from hub.features.charts.helm.stub import NOT_FOUND
from hub.features.members.requests import ask_and_wait
from hub.principal import within_limits
from hub.store.database import Database

ANSWER_SECONDS = 10
_MOST_LOOKUPS = 200
_KINDS_WITH_PASSWORDS = {"secrets": "Secret", "configmaps": "ConfigMap"}
Replies = Mapping[ObjectQuery, LookupReply]


class NoAnswerError(FleethubError):
    """The member cannot be asked now. That is never the same as finding nothing."""


class BeyondLimitsError(InputError):
    pass


class NotPlacedError(FleethubError):
    """The chart calls `lookup` for a member that its placement is not on."""


def require_within(limits: Sequence[Sequence[str]], namespace: str, what: str) -> None:
    """Refuses a namespace outside the limits."""
    for globs in limits:
        if not within_limits([globs], namespace):
            raise BeyondLimitsError(
                f"{what}, but whoever submitted it is limited to the namespaces {', '.join(globs)}. "
                "Turn that off in the values, or ask an admin to apply it."
            )


def ask_members(database: Database, queries: Mapping[str, Sequence[ObjectQuery]]) -> dict[str, Replies]:
    """Asks all at once, and blocks. A member is left out if it has no queries, or does not answer them all."""
    asked = {member: Lookup(queries=list(dict.fromkeys(each))) for member, each in queries.items() if each}
    found = dict[str, Replies]()
    for answers in ask_and_wait(database, "Lookup", asked, ANSWER_SECONDS):
        for member, answer in answers.items():
            if len(replies := LookupResult.model_validate_json(answer).replies) == len(asked[member].queries):
                found[member] = dict(zip(asked[member].queries, replies, strict=True))
    return found


class Lookups:
    """The lookups of one render. The member is asked each of them once. With no member, all find nothing."""

    def __init__(
        self,
        database: Database,
        member: str | None,
        limits: Sequence[Sequence[str]],
        last_sent: Callable[[], Sequence[Manifest]] = list,
        *,
        allowed: bool = True,
        replies: Replies | None = None,
    ) -> None:
        """`last_sent` returns the render that the member was last sent. With `replies`, it is asked nothing more."""
        self._database = database
        self._member = member
        self._limits = limits
        self._last_sent = cache(last_sent)
        self._allowed = allowed
        self._replies = replies
        self._known: dict[ObjectQuery, LookupReply] = {}
        self._hidden: Set[str] = frozenset()
        self.used: dict[ObjectQuery, LookupReply] = {}

    def __call__(self, query: ObjectQuery) -> LookupReply:
        self.fetch([query])
        return self.used.setdefault(query, _without(self._hidden, query, self._known[query]))

    def of_empty_cluster(self) -> Lookups:
        return Lookups(self._database, None, self._limits)

    def hide(self, keys: Set[str]) -> set[str]:
        """From now on, no lookup finds these objects. Returns those that one has found."""
        found, self._hidden, self.used = self.used, keys, {}
        return {key for query, reply in found.items() for key in _objects_in(query, reply) if key in keys}

    def fetch(self, queries: Sequence[ObjectQuery]) -> None:
        """Asks the member, in one request, the queries that have no answer yet. Raises NoAnswerError."""
        new = [each for each in queries if each not in self._known]
        if new and not self._allowed:
            raise NotPlacedError
        for query in new:
            require_within(self._limits, query.namespace or "", f"the chart looks up {query}")
        if len(self._known) + len(new) > _MOST_LOOKUPS:
            raise InputError(f"the chart makes more than {_MOST_LOOKUPS} different lookups, which is the limit.")
        replies = self._ask(new)
        if len(replies) != len(new):
            raise NoAnswerError(f"{self._member} does not answer the chart's lookup.")
        for query, reply in zip(new, replies, strict=True):
            self._known[query] = (reply.status == 404 and self._on_its_way(query)) or reply

    def _ask(self, queries: list[ObjectQuery]) -> list[LookupReply]:
        """Returns no replies if the member does not answer."""
        if not (queries and self._member):
            return [NOT_FOUND] * len(queries)
        if (replies := self._replies) is None:
            replies = ask_members(self._database, {self._member: queries}).get(self._member, {})
        return [replies[each] for each in queries if each in replies]

    def _on_its_way(self, query: ObjectQuery) -> LookupReply | None:
        """Returns a Secret or ConfigMap that the agent has yet to write, so that the chart makes no second password."""
        if query.group or query.resource not in _KINDS_WITH_PASSWORDS:
            return None
        wanted = Identity("", _KINDS_WITH_PASSWORDS[query.resource], query.namespace or "", query.name or "").key
        found = (each for each in self._last_sent() if object_key(each) == wanted)
        return next((LookupReply(status=200, body=each) for each in found), None)

    def find_nothing(self, queries: Sequence[ObjectQuery]) -> bool:
        self.fetch(queries)
        return all(self._known[each].status == 404 for each in queries)

    def digest(self, queries: Sequence[ObjectQuery]) -> str:
        """Returns a digest of what the queries find."""
        self.fetch(queries)
        # A list's own resourceVersion rises with every write to the cluster.
        found = [[each.path, self._known[each].body.get("items", self._known[each].body)] for each in queries]
        return self._database.digest_of(canonical(found))


def _objects_in(query: ObjectQuery, reply: LookupReply) -> dict[str, Manifest]:
    if reply.status != 200:
        return {}
    if query.name:
        return {Identity.of(reply.body).key: reply.body}
    # The items of a built-in kind's list name neither their kind nor their version.
    head = {"apiVersion": reply.body.get("apiVersion"), "kind": str(reply.body.get("kind")).removesuffix("List")}
    return {Identity.of(head | each).key: each for each in reply.body.get("items") or ()}


def _without(keys: Set[str], query: ObjectQuery, reply: LookupReply) -> LookupReply:
    if not keys or keys.isdisjoint(objects := _objects_in(query, reply)):
        return reply
    items = [each for key, each in objects.items() if key not in keys]
    return NOT_FOUND if query.name else reply.model_copy(update={"body": reply.body | {"items": items}})
