import json

import pytest

from fleet_api.spec.strategy import StageTask
from hub.features.gates.check_task.answers import read_prometheus, read_webhook


def task(**limits):
    return StageTask(type="Check", endpoint="metrics", duration="1m", **limits)


@pytest.mark.parametrize(
    ("values", "result", "value", "detail"),
    [
        (["1", "5"], "Passed", 1, "the value is 1"),
        (["3", "4.5"], "Passed", 4.5, "the value is 4.5"),
        (["2", "7", "6"], "Failed", 7, "above the max of 5"),
        (["0.5", "NaN"], "Failed", 0.5, "below the min of 1"),
        (["+Inf"], "Failed", None, "inf, above"),
        (["2", "NaN"], "NoData", None, "NaN"),
        ([], "NoData", None, "no series"),
    ],
)
def test_every_series_has_to_be_a_number_within_the_limits(values, result, value, detail):
    data = {"resultType": "vector", "result": [{"metric": {}, "value": [1.5, each]} for each in values]}
    reading = read_prometheus(task(min=1, max=5), 200, json.dumps({"status": "success", "data": data}).encode())
    assert (reading.result, reading.value) == (result, value) and detail in reading.detail


@pytest.mark.parametrize(("warning", "result"), [("a store is down", "NoData"), ("PromQL info: no counter", "Passed")])
def test_an_answer_that_may_be_partial_does_not_pass(warning, result):
    reply = {"status": "success", "data": {"resultType": "scalar", "result": [1.5, "1"]}, "warnings": [warning]}
    assert read_prometheus(task(max=5), 200, json.dumps(reply).encode()).result == result


@pytest.mark.parametrize(("partial", "result"), [(True, "NoData"), (False, "Passed")])
def test_an_answer_that_victoria_metrics_marks_as_partial_does_not_pass(partial, result):
    reply = {"status": "success", "isPartial": partial, "data": {"resultType": "scalar", "result": [1.5, "1"]}}
    assert read_prometheus(task(max=5), 200, json.dumps(reply).encode()).result == result


@pytest.mark.parametrize("body", [b"", b"<html>", b"[]", b'{"status": "success"}', b"\xff"])
def test_what_is_not_an_answer_is_no_data(body):
    assert {read(task(), 200, body).result for read in (read_prometheus, read_webhook)} == {"NoData"}


@pytest.mark.parametrize(
    ("limits", "reply", "result"),
    [
        ({}, {"passed": True}, "Passed"),
        ({}, {"passed": "false"}, "NoData"),
        ({}, {"value": 1}, "NoData"),
        ({"max": 1}, {"value": 1}, "Passed"),
        ({"max": 1}, {"value": True}, "NoData"),
        ({"max": 1}, {"passed": True}, "NoData"),
        ({"max": 1}, {"passed": True, "value": 2}, "Failed"),
        ({"max": 1}, {"passed": False, "value": 0}, "Failed"),
    ],
)
def test_a_webhook_passes_only_on_a_clear_answer(limits, reply, result):
    assert read_webhook(task(**limits), 200, json.dumps(reply).encode()).result == result
