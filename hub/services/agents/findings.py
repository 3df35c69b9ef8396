"""What an agent tells the hub besides reports: facts, surveys and dry runs."""

from __future__ import annotations

from sqlalchemy import delete, select, update

from fleet_api.protocol import Facts, PreviewResult, Survey
from hub.services.agents.identity import find_agent, find_lease_holder
from hub.store.schema import members, placements, previews, surveys
from hub.store.transaction import Txn


def record_facts(txn: Txn, token: str, facts: Facts) -> None:
    agent = find_lease_holder(txn, token, facts.instance)
    columns: dict[str, object] = {"agent_version": facts.agent_version, "kubernetes_version": facts.kubernetes_version}
    if facts.properties != txn.scalar(select(members.c.properties).where(members.c.id == agent.id)):
        columns |= {"properties": facts.properties, "facts_at": txn.now}
        concerned = select(placements.c.id).where(placements.c.wants_members, placements.c.reads_properties)
        txn.request("placement", txn.scalars(concerned), replan=True, urgent=False)
    txn.update(members, {agent.id: columns})


def record_survey(txn: Txn, token: str, survey: Survey) -> None:
    agent = find_lease_holder(txn, token, survey.instance)
    txn.execute(delete(surveys).where(surveys.c.member_id == agent.id))
    found = survey.model_dump(mode="json", include={"changes", "orphans"})
    txn.insert(surveys, [{"member_id": agent.id, "surveyed_at": txn.now, **found}])


def record_preview(txn: Txn, token: str, id: int, result: PreviewResult) -> None:
    """An answer that comes too late is dropped."""
    own = previews.c.id == id, previews.c.member_id == find_agent(txn, token).id
    failures = [failure.to_json() for failure in result.failures]
    takeovers = [takeover.to_json() for takeover in result.takeovers]
    txn.execute(update(previews).where(*own).values(failures=failures, takeovers=takeovers, unchecked=result.unchecked))
