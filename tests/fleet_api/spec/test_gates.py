import pytest
from pydantic import ValidationError

from fleet_api.spec.query import expand_query
from fleet_api.spec.strategy import Stage

CHECK = {"type": "Check", "endpoint": "metrics", "query": "up", "min": 1, "duration": "10m"}
NIGHT = {"start": "22:00", "end": "04:00"}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"duration": None}, "needs an endpoint and a duration"),
        ({"duration": "10 minutes"}, "not a duration"),
        ({"endpoint": "http://metrics:9090"}, "endpoint"),
        ({"min": None}, "needs a min, a max or both"),
        ({"max": 0}, "no value could pass"),
        ({"interval": "0s"}, "at least 1s"),
        ({"interval": "1h"}, "no longer than duration"),
        ({"interval": "1s", "duration": "1d"}, "make interval longer"),
        ({"failureLimit": 11}, "below the 11 measurements"),
        ({"waitTime": "1m"}, "Check takes no waitTime"),
        ({"type": "Approval"}, "Approval takes no endpoint"),
        ({"query": "up{a=${MEMBER-CLUSTER-NAME}}"}, "inside quotes"),
        ({"query": "up{a=`${MEMBER-CLUSTER-NAME}`}"}, "inside quotes"),
        ({"query": 'up{a="${MEMBER-CLUSTER-NAME}}'}, "inside quotes"),
        ({"query": r'up{a="\${MEMBER-CLUSTER-NAME}"}'}, "remove the backslash"),
        ({"query": 'up{a="${MEMBER-CLUSTER-NAMe}"}'}, "misspelt"),
    ],
)
def test_a_check_that_could_not_work_is_refused_with_the_cause(changes, cause):
    with pytest.raises(ValidationError, match=cause):
        Stage.model_validate({"name": "canary", "afterStageTasks": [CHECK | changes]})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"start": 1320}, "in quotes"),
        ({"end": "4pm"}, "24-hour clock"),
        ({"start": "24:00"}, 'starts at "00:00"'),
        ({"days": []}, "at least 1"),
        ({"days": ["Monday"]}, "'Mon'"),
        ({"timeZone": "Europe/berlin"}, "did you mean 'Europe/Berlin'"),
        ({"timeZone": "UTC", "timeZoneLabel": "tz"}, "either"),
    ],
)
def test_an_unclear_window_is_refused_with_the_cause(changes, cause):
    with pytest.raises(ValidationError, match=cause):
        Stage.model_validate({"name": "prod", "windows": [NIGHT | changes]})


def test_a_variable_is_escaped_for_the_string_that_it_stands_in_and_left_alone_in_a_comment():
    query = (
        """a{b="${MEMBER-CLUSTER-LABEL-KEY-x}", c=~ # it's ${MEMBER-CLUSTER-LABEL-KEY-x}\n'${MEMBER-CLUSTER-NAME}.*'}"""
    )
    expanded = r"""a{b="\x22\x0a.", c=~ # it's ${MEMBER-CLUSTER-LABEL-KEY-x}""" + "\n" + r"'eu\x5c.1.*'}"
    assert expand_query(query, "eu.1", {"x": '"\n.'}) == expanded
