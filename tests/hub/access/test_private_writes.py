"""A private caller's writes see only their rows by default, and still do all that needs the others."""

import pytest
from sqlalchemy import (
    Column,
    Integer,
    MetaData,
    Table,
    delete,
    exists,
    func,
    insert,
    select,
    union_all,
    update,
)
from sqlalchemy.orm import aliased

from fleet_api.errors import ApiError
from fleet_api.models.members import Scope
from hub.http.dependencies import RequestDatabase
from hub.store.schema import BindingRow, PlacementRow, RequestRow, RevisionRow, TokenRow
from tests.hub.access.test_private_reads import OURS, THEIRS, place, private_token
from tests.hub.access.test_sign_in import refusal
from tests.support.hub import config_map

NAMES = select(PlacementRow.name).order_by(PlacementRow.name)


@pytest.fixture
def hub(open_hub, database_url):
    hub = open_hub(database_url)
    hub.add_member("east")
    for name in (OURS, THEIRS):
        place(hub, name, "east")
    return hub


def limited_to(hub, *placements):
    database = RequestDatabase(hub.database)
    database.readable = [Scope(placements=list(placements))]
    return database


def test_every_form_of_query_in_a_write_sees_only_the_callers_rows(hub):
    other, table = aliased(PlacementRow), PlacementRow.__table__
    queries = {
        NAMES: [OURS],
        NAMES.with_for_update(key_share=True, of=PlacementRow): [OURS],
        select(table.c.name): [OURS],
        select(table.alias().c.name): [OURS],
        select(other.name): [OURS],
        select(NAMES.subquery().c.name): [OURS],
        select(NAMES.cte().c.name): [OURS],
        union_all(select(PlacementRow.name), select(other.name)): [OURS, OURS],
        select(other.name).select_from(PlacementRow).outerjoin(other, other.id != PlacementRow.id): [None],
        select(func.count()).where(BindingRow.id > 0): [1],
        select(exists().where(PlacementRow.name == THEIRS)): [False],
        select(TokenRow.name): [],
    }
    for query, expected in queries.items():
        # The compiled form that is cached for one kind of caller must not serve the other.
        everything = hub.database.write(lambda txn, query=query: txn.scalars(query))
        assert limited_to(hub, "sh*").write(lambda txn, query=query: txn.scalars(query)) == expected != everything
        assert hub.database.write(lambda txn, query=query: txn.scalars(query)) == everything
    many = [f"other-{number}*" for number in range(999)]
    assert limited_to(hub, *many, THEIRS).write(lambda txn: txn.scalars(NAMES)) == [THEIRS]


def test_updates_and_deletes_reach_only_the_callers_rows_unless_they_ask_for_every_row(hub):
    ids = hub.database.read(lambda txn: txn.scalars(select(PlacementRow.id)))

    def careless(txn):
        assert txn.execute(update(PlacementRow).values(paused=True)) == 1
        txn.update(PlacementRow, {id: {PlacementRow.task_error: "changed"} for id in ids})
        assert txn.execute(delete(RevisionRow)) == 2
        assert txn.execute(delete(TokenRow)) == 0
        with txn.every_row():
            assert txn.scalars(NAMES) == [OURS, THEIRS]
            assert txn.scalars(NAMES.where(PlacementRow.paused | PlacementRow.task_error.is_not(None))) == [OURS]
        assert txn.scalars(NAMES) == [OURS]

    limited_to(hub, OURS).write(careless)


def test_a_new_table_is_hidden(hub):
    table = Table("novelties", MetaData(), Column("id", Integer))

    def count(txn):
        table.create(txn.connection)
        txn.execute(insert(table).values(id=1))
        with txn.every_row():
            stored = txn.scalars(select(table.c.id))
        return stored, txn.scalars(select(table.c.id))

    assert limited_to(hub, "*").write(count) == ([1], [])


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_a_private_callers_lock_is_taken_and_covers_only_their_rows(hub):
    def look_from_outside(txn):
        txn.scalars(NAMES.with_for_update())
        with hub.database.engine.begin() as other:
            return other.scalars(NAMES.with_for_update(skip_locked=True)).all()

    assert limited_to(hub, OURS).write(look_from_outside) == [THEIRS]


@pytest.mark.parametrize("limit", [{"placements": ["shop*"]}, {"namespaces": [OURS], "members": ["east"]}])
def test_a_private_deployer_takes_a_placement_through_its_whole_life(hub, limit):
    team, name = hub.client_for(private_token(hub, **limit)), "shop-new"
    hub.grant("leads")
    stage = {"name": "all", "afterStageTasks": [{"type": "Approval"}]}
    for value in "12":
        manifests = [config_map(each, value, OURS) for each in "ab"]
        applied = hub.apply(name, manifests, {"strategy": {"stages": [stage]}}, client=team)
        hub.agents["east"].report(name)
        assert applied.metadata.generation == int(value)
    assert team.approve(name, "all").revision == 2
    team.pause(name)
    hub.run_tasks()
    assert hub.client.placement(name).status.rollout.state == "Paused"
    team.resume(name)
    team.rollback(name)
    hub.run_tasks()
    assert [(each.number, each.object_count) for each in hub.client.revisions(name)] == [(3, 2), (2, 2), (1, 2)]
    assert team.retry(placement=OURS).binding_count == 1
    assert team.delete(name).metadata.deletion_timestamp

    stage["afterStageTasks"][0]["approvers"] = ["leads", "nobody"]
    notes = hub.apply("shop-gated", [config_map("c", "1", OURS)], {"strategy": {"stages": [stage]}}, client=team).notes
    assert notes == ["approvers names nobody, but there is no such grant yet."]


def test_a_hidden_placement_still_takes_its_name_and_still_closes_a_cycle(hub):
    team, manifests = hub.client_for(private_token(hub, namespaces=[OURS])), [config_map("a", "1", OURS)]
    assert "Choose another name" in refusal(team.apply, THEIRS, manifests)
    hub.apply(THEIRS, [config_map("a", "1", THEIRS)], {"dependsOn": [OURS]})
    hub.apply("shop-db", [config_map("db", "1", OURS)], {"dependsOn": [THEIRS]})
    with pytest.raises(ApiError, match=r"cycle: .*\.\.\. ->") as refused:
        hub.apply(OURS, manifests, {"dependsOn": ["shop-db"]}, client=team)
    assert THEIRS not in str(refused.value)


def test_a_private_caller_asks_several_members_at_once(hub):
    hub.add_member("west")
    team = hub.client_for(private_token(hub, placements=["shop*"]))
    diff = team.diff("shop-new", [config_map("a", "1", OURS)], server=True, timeout_seconds=0.1)
    assert [each.cluster_name for each in diff.dry_runs] == ["east", "west"]
    assert hub.database.read(lambda txn: txn.scalars(select(RequestRow.id))) == []


def test_a_private_person_can_sign_out(hub):
    hub.grant("shop", private=True, placements=[OURS])
    ada = hub.person("ada", "shop").api
    ada.sign_out()
    assert list(hub.client.sessions()) == []
