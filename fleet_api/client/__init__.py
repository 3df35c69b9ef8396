"""The typed client for the hub's API. Each file here holds the calls of one job."""

from fleet_api.client.access import AccessCalls
from fleet_api.client.gates import GatesCalls
from fleet_api.client.members import MembersCalls
from fleet_api.client.placements import PlacementsCalls
from fleet_api.client.repositories import RepositoriesCalls
from fleet_api.client.submissions import SubmissionsCalls
from fleet_api.client.troubleshooting import TroubleshootingCalls


class Client(
    SubmissionsCalls, PlacementsCalls, TroubleshootingCalls, MembersCalls, GatesCalls, RepositoriesCalls, AccessCalls
):
    """Methods raise ApiError when the hub refuses, and HubUnreachableError when it does not answer.

    Those that return iterators fetch page after page as they are read.
    """
