"""The agent's Prometheus metrics. Every label has a fixed, small set of values."""

from prometheus_client import Counter, Gauge, Histogram

API_REQUESTS = Counter(
    "fleethub_agent_api_requests", "Requests to the member's API server; code 0 is no reply.", ["method", "code"]
)
APPLY_SECONDS = Histogram("fleethub_agent_apply_seconds", "Time to apply, check or withdraw one object.")
FAILURES = Gauge("fleethub_agent_failures", "Placed resources that are failing now.", ["reason"])
RESOURCES = Gauge("fleethub_agent_resources", "Placed resources that the agent looks after.")
WATCHES = Gauge("fleethub_agent_watches", "Open watches of placed kinds.")
NOTICES = Counter("fleethub_agent_notices", "Objects repaired, recreated or taken over.", ["type"])
MAY_WRITE = Gauge("fleethub_agent_may_write", "1 while the agent has the lease and the hub is not holding it back.")
HUB_ERRORS = Counter(
    "fleethub_agent_hub_errors", "Calls to the hub that failed; code 0 is no reply.", ["route", "code"]
)
REJECTED_REPORTS = Gauge("fleethub_agent_rejected_reports", "Placements whose reports keep being rejected.")
API_SERVER_DOWN = Gauge("fleethub_agent_api_server_down", "1 while the agent reports an outage in place of syncing.")
LAST_SYNC = Gauge("fleethub_agent_last_sync_timestamp_seconds", "When the hub last answered a poll.")
