from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet_api.spec.windows import DAYS, Window
from hub.decisions.rollout.windows import any_open, next_change, zoned


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def windows(start, end, zone="Europe/Berlin", **fields):
    return zoned([Window(start=start, end=end, time_zone=zone, **fields)], {})[0]


# Berlin goes from 02:00 to 03:00 at 01:00 UTC on Sunday 2027-03-28, and from 03:00 to 02:00 on 2027-10-31.
@pytest.mark.parametrize(
    ("window", "now", "changes"),
    [
        (windows("22:00", "04:00", days=["Thu"]), "2027-01-07T12:00", ["01-07T21:00", "01-08T03:00", "01-14T21:00"]),
        (windows("22:00", "04:00"), "2027-03-27T12:00", ["03-27T21:00", "03-28T02:00", "03-28T20:00"]),
        (windows("22:00", "04:00"), "2027-10-30T12:00", ["10-30T20:00", "10-31T03:00", "10-31T21:00"]),
        (windows("02:30", "05:00"), "2027-03-27T12:00", ["03-28T01:00", "03-28T03:00"]),
        (windows("02:00", "02:30", days=["Sun"]), "2027-03-21T12:00", ["04-04T00:00", "04-04T00:30"]),
        (windows("02:00", "02:30"), "2027-10-30T12:00", ["10-31T00:00", "10-31T00:30", "10-31T01:00", "10-31T01:30"]),
        (windows("0:00", "24:00", "UTC", days=["Sat", "Sun"]), "2027-01-07T12:00", ["01-09T00:00", "01-11T00:00"]),
    ],
    ids=["midnight", "short night", "long night", "start skipped", "all skipped", "hour repeated", "whole days"],
)
def test_a_window_follows_the_clock_on_the_wall(window, now, changes):
    time = at(now)
    assert not any_open(window, time)
    for expected in changes:
        time = next_change(window, time)
        assert time == at(f"2027-{expected}")


def test_a_window_that_never_closes_sets_no_timer():
    always = windows("09:00", "09:00")
    assert any_open(always, at("2027-03-28T01:00")) and next_change(always, at("2027-03-27T00:00")) is None


times = st.builds("{}:{}".format, st.sampled_from([0, 1, 2, 3, 12, 23]), st.sampled_from(["00", "15", "30"]))
zones = st.sampled_from(["Europe/Berlin", "Australia/Lord_Howe", "America/Santiago", "Asia/Kathmandu"])
any_window = st.builds(windows, times, times, zones, days=st.lists(st.sampled_from(DAYS), min_size=1, max_size=7))


@settings(max_examples=60)
@given(
    st.lists(any_window, min_size=1, max_size=2),
    st.sampled_from(["03-27", "04-03", "09-04", "10-02", "10-30"]),
    st.floats(0, 86400),
)
def test_the_next_change_is_the_first_that_looking_every_quarter_of_an_hour_finds(listed, day, seconds):
    both, now = sum(listed, ()), at(f"2027-{day}") + seconds
    quarters = range(int(now) // 900 * 900 + 900, int(now) + 15 * 86400, 900)
    assert next_change(both, now) == next((t for t in quarters if any_open(both, t) != any_open(both, now)), None)
