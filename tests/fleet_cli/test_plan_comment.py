"""A plan as a pull request's comment, which has a limit on its size."""

from fleet_api.models.operations import Diff, DiffGroup, ObjectChange
from fleet_api.models.trees import Plan, PlannedPlacement
from fleet_cli.views.plan import plan_markdown


def planned(name, *line_counts):
    changes = [
        ObjectChange(kind="ConfigMap", name=f"map-{number}", action="Create", manifest={"data": "a line\n" * lines})
        for number, lines in enumerate(line_counts)
    ]
    diff = Diff(changed=True, groups=[DiffGroup(members=["east"], changes=changes)])
    return PlannedPlacement(name=name, file=f"{name}/placement.yaml", action="Create", diff=diff)


def comment(*placements):
    text = "\n".join(plan_markdown(Plan(changed=True, placements=placements)))
    assert len(text) <= 65_536
    return text


def test_a_plan_that_fits_is_whole():
    text = comment(planned("large", 3000), planned("small", 2))
    assert text.count("a line") == 3002 and "Cut" not in text


def test_a_large_object_is_cut_and_the_comment_says_where_and_how_to_see_the_rest():
    text = comment(planned("large", 50_000, 3), planned("small", 2))
    assert "not the whole plan.** `fleethub plan` prints it all" in text
    assert "Cut where marked: <code>large</code>" in text and "Cut here: 49,801 more lines." in text
    assert text.count("a line") == 199 + 3 + 2


def test_objects_and_placements_that_do_not_fit_are_counted():
    assert "Cut here: " in comment(planned("many", *[1] * 5000))
    text = comment(*(planned(f"app-{number}", 5) for number in range(1000)))
    assert f"Left out ({1000 - text.count('<details')})" in text and text.count("<details") > 100
