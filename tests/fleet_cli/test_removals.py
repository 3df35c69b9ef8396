"""What the command line says before a large removal, and while one is held."""

import io

import pytest

from fleet_api.errors import FleethubError
from fleet_api.models.placements import Binding, Placement
from fleet_api.models.removals import Removal
from fleet_cli.views.placement import binding_table, next_steps
from fleet_cli.views.removals import ask_if_large

THEN = "2030-01-01T00:00:00Z"


class Keyboard(io.StringIO):
    def isatty(self):
        return True


def removal(placement, *, held):
    counts = {"object_count": 6, "member_count": 1}
    return Removal(placement=placement, id="abc", message="6 objects", large=True, needs_confirmation=held, **counts)


def text(lines):
    return "\n".join("".join(line) for line in lines)


def advice(**metadata):
    metadata |= {"name": "shop", "generation": 2, "creationTimestamp": THEN}
    status = {"revision": 2, "heldRemoval": removal("shop", held=True)}
    return text(next_steps(Placement.model_validate({"metadata": metadata, "spec": {}, "status": status})))


def test_the_prompt_says_for_each_placement_whether_yes_deletes_or_the_hub_holds(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", Keyboard("n\n"))
    with pytest.raises(FleethubError, match="Nothing was changed"):
        ask_if_large([removal("shop", held=True), removal("blog", held=False)])

    shop, _, blog = capsys.readouterr().err.partition("blog would lose")
    assert ("fleethub confirm shop" in shop, "at once" in shop) == (True, False)
    assert ("fleethub confirm" in blog, "at once" in blog) == (False, True)


def test_status_says_how_to_cancel_a_held_removal():
    assert "fleethub confirm shop --id abc" in advice()
    assert "undo the change" in advice() and "fleethub events shop" in advice()


def test_status_says_that_a_held_deletion_is_cancelled_by_applying_again():
    assert "fleethub apply shop" in advice(deletionTimestamp=THEN)
    assert "undo the change" not in advice(deletionTimestamp=THEN)


def test_the_member_table_marks_a_member_that_is_no_longer_selected():
    bindings = [Binding(placement="shop", cluster_name=n, state="Available", selected=n == "a") for n in "ab"]
    _, stays, leaves = text(binding_table(bindings)).splitlines()
    assert ("leaving" in stays, "leaving" in leaves) == (False, True)


def test_yes_at_the_prompt_confirms_only_a_removal_that_is_held_by_default(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", Keyboard("y\n"))
    by_default = removal("blog", held=True).model_copy(update={"confirmable": True})
    assert ask_if_large([removal("shop", held=True), by_default]) == {"blog": "abc"}
    assert "at once" in capsys.readouterr().err.partition("blog would lose")[2]
