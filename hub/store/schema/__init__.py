"""The tables. Times are seconds since 1970. A change here needs a migration."""

from hub.store.rows import Row
from hub.store.schema.access import (
    AuditRow,
    EnrolledClusterRow,
    EnrolmentRow,
    GrantRow,
    SessionRow,
    SignOutRow,
    TokenRow,
)
from hub.store.schema.agent_upgrades import AgentUpgradeRow
from hub.store.schema.bindings import UNBUILT, BindingRow, RenderRow, ResourceRow, StoredWork
from hub.store.schema.columns import Labels
from hub.store.schema.failures import AnnouncedCause, ChannelRow, EvidenceRow
from hub.store.schema.gates import AllowanceRow, ApprovalRow, CheckRow, EndpointRow, FreezeRow, MeasurementRow
from hub.store.schema.hub_state import (
    HAS_TERMS,
    BlobRow,
    EventRow,
    HubRow,
    PendingEventRow,
    QueueRow,
    TaskName,
    WebhookRow,
)
from hub.store.schema.members import LeaseRow, MemberRow, RequestRow, SurveyRow
from hub.store.schema.placements import (
    DependencyRow,
    ForecastRow,
    InputRow,
    PlacementRow,
    PolicyRow,
    RevisionObjectRow,
    RevisionRow,
)
from hub.store.schema.repositories import RemoteRow, RepositoryRow, SyncedCommitRow, SyncPartRow, TreeEntryRow

__all__ = [
    "HAS_TERMS",
    "UNBUILT",
    "AgentUpgradeRow",
    "AllowanceRow",
    "AnnouncedCause",
    "ApprovalRow",
    "AuditRow",
    "BindingRow",
    "BlobRow",
    "ChannelRow",
    "CheckRow",
    "DependencyRow",
    "EndpointRow",
    "EnrolledClusterRow",
    "EnrolmentRow",
    "EventRow",
    "EvidenceRow",
    "ForecastRow",
    "FreezeRow",
    "GrantRow",
    "HubRow",
    "InputRow",
    "Labels",
    "LeaseRow",
    "MeasurementRow",
    "MemberRow",
    "PendingEventRow",
    "PlacementRow",
    "PolicyRow",
    "QueueRow",
    "RemoteRow",
    "RenderRow",
    "RepositoryRow",
    "RequestRow",
    "ResourceRow",
    "RevisionObjectRow",
    "RevisionRow",
    "Row",
    "SessionRow",
    "SignOutRow",
    "StoredWork",
    "SurveyRow",
    "SyncPartRow",
    "SyncedCommitRow",
    "TaskName",
    "TokenRow",
    "TreeEntryRow",
    "WebhookRow",
]
