from fleet_api.protocol import ConditionReport, WorkResource
from member_agent.apply.applier import APPLIED
from member_agent.apply.result import ObjectResult
from member_agent.health.readiness import Health
from member_agent.sync.resource_state import ResourceState


def test_a_retry_runs_a_failed_job_again_even_while_jobs_cannot_be_listed():
    job = WorkResource(id=1, group="batch", kind="Job", name="migrate", digest="a", last_applied="a", fingerprint="f")
    state = ResourceState.of(job)
    failed = Health(ConditionReport(status="False", reason="JobFailed"))
    state.set_result(ObjectResult(APPLIED, state.known, health=failed), now=1)
    assert state.set_list_error(ConditionReport(status="Unknown", reason="ListFailed"))
    state.update(job, options_changed=False, retried=True)
    assert (state.rerun, state.due) == (True, 0)
