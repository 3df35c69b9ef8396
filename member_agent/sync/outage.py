"""Deciding when the member's API server counts as down, so that the hub hears of it within one lease.

With a lease of 60 s: a sync waits up to 24 s, then probes fail for 20 s, and the last one takes up to 10 s.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from member_agent.cluster.api import KubeError

_LONGEST_PROBE_SECONDS, _SHORTEST_PROBE_SECONDS = 10, 2
# Until the hub has answered, the lease is not known.
_GRACE_AT_START_SECONDS = 5
_CREDENTIALS_IN_URL = re.compile(r"://[^/\s]*@")


@dataclass(frozen=True, slots=True)
class OutageTiming:
    probe_timeout: float = _LONGEST_PROBE_SECONDS
    grace: float = _GRACE_AT_START_SECONDS
    """For how long probes must fail. An API server's restart should fit in it."""

    @classmethod
    def for_lease(cls, seconds: float) -> OutageTiming:
        return cls(min(_LONGEST_PROBE_SECONDS, max(_SHORTEST_PROBE_SECONDS, seconds / 6)), seconds / 3)

    @property
    def probe_interval(self) -> float:
        """While probes fail."""
        return min(3, self.grace / 5)


def outage_cause(error: KubeError) -> str:
    if error.status == 0:
        return f"The member's API server does not answer: {_CREDENTIALS_IN_URL.sub('://', error.message)}"
    if error.status == 401:
        # A gateway's own words could quote the token.
        return "The member's API server refuses the agent's credentials (401)."
    if error.status == 504:
        return "The member's API server timed out on a read (504). Check its etcd."
    return f"The member's API server answers {error.status}: {error.message[:300]}"
