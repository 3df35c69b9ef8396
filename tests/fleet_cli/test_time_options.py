"""Every option that takes a time reads it in the same way."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from fleet_cli.arguments.options import time_option


@pytest.mark.parametrize(("durations", "hours"), [("ago", -36), ("from now", 36)])
def test_a_time_is_local_unless_it_has_a_zone_and_a_duration_counts_from_now(durations, hours):
    parse = time_option(durations=durations).parser
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "EAST-9")
        time.tzset()
        local, zoned = parse("2031-01-06T09:00"), parse("2031-01-06t09:00z")
    time.tzset()
    assert (local, zoned) == (datetime(2031, 1, 6, 0, tzinfo=UTC), datetime(2031, 1, 6, 9, tzinfo=UTC))
    assert abs(parse("36h") - datetime.now(UTC) - timedelta(hours=hours)) < timedelta(minutes=1)
