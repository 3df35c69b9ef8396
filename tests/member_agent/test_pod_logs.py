from datetime import UTC, datetime

from hypothesis import given
from hypothesis import strategies as st

from member_agent.cluster.pod_logs import last_lines


def test_the_newest_lines_are_kept_and_those_already_seen_are_not():
    data = b"".join(b"2030-01-01T00:00:0%d.123456789Z line %d\r\n" % (n, n) for n in range(5))
    lines, last, truncated = last_lines(data, None, 15)
    assert (lines, truncated) == (["line 3", "line 4"], True)
    assert last_lines(data, last, 100) == ([], None, False)
    assert last_lines(data, datetime(2030, 1, 1, 0, 0, 4, tzinfo=UTC), 100) == (["line 4"], last, False)


@given(st.lists(st.binary(max_size=40)), st.integers(1, 100))
def test_any_bytes_give_text_within_the_limit(texts, most):
    lines, _, _ = last_lines(b"".join(b"2030-01-01T00:00:00Z %b\n" % each for each in texts), None, most)
    assert len("\n".join(lines)) <= most and bool(lines) == bool(texts)
