"""The Available condition, on the simulated node and real controllers."""

import pytest

from tests.member_agent.harness import Placement, uid_of
from tests.member_agent.objects import (
    claim,
    config_map,
    definition,
    job,
    manifest,
    pod_spec,
    service,
    volume,
    widget,
    workload,
)
from tests.member_agent.proxy import Proxy
from tests.support.waiting import eventually

_FAIL, _CRASH = "fleethub.invalid/fail", "fleethub.invalid/crash"


def _running(ns, image):
    kinds = ("Deployment", "StatefulSet", "DaemonSet")
    pod = manifest("v1/Pod", "pod", ns, spec=pod_spec(image))
    return [*(workload(ns, kind.lower(), kind=kind, image=image) for kind in kinds), pod]


def _creations(cluster, mark, ns):
    return [write for write in cluster.writes(since=mark) if (write.namespace, write.status) == (ns, 201)]


def test_each_built_in_kind_becomes_available(placement, cluster, ns):
    others = [job(ns), service(ns), service(ns, "balanced", type="LoadBalancer"), config_map(ns), definition()]
    objects = [*_running(ns, "web:1"), *others]
    placement.apply(*objects, claim(ns, storageClassName=ns))
    assert "not bound" in placement.expect(claim(ns), "Progressing", "Available").message

    cluster.create(volume(ns, storageClassName=ns))
    cluster.patch(claim(ns), {"metadata": {"labels": {"look": "again"}}})

    placement.wait("available")
    assert {placement.expect(each, "Available", "Available").status for each in objects} == {"True"}
    assert cluster.get(objects[0])["status"]["availableReplicas"] == 1


def test_a_pods_cause_is_reported_for_its_workload(placement, ns):
    crashing = workload(ns, "crashing", image=_CRASH)
    huge = workload(ns, "huge", container={"resources": {"requests": {"cpu": "9999"}}})
    unpulled = [*_running(ns, _FAIL), job(ns, image=_FAIL)]

    placement.apply(*unpulled, crashing, huge)

    for each in unpulled:
        assert "ImagePullBackOff" in placement.expect(each, "ImagePullFailed", "Available").message
    assert "CrashLoopBackOff" in placement.expect(crashing, "CrashLooping", "Available").message
    assert "Insufficient cpu" in placement.expect(huge, "Unschedulable", "Available").message
    groups = {group.reason: group.count for group in placement.client.failures(placement.name)}
    assert groups == {"ImagePullFailed": 5, "CrashLooping": 1, "Unschedulable": 1}


def test_availability_follows_the_current_generation_and_ignores_old_pods(placement, ns):
    placement.apply(workload(ns))
    placement.wait("available")

    placement.apply(workload(ns, image=_FAIL))
    assert placement.client.placement(placement.name).status.member_counts.available == 0
    placement.expect(workload(ns), "ImagePullFailed", "Available")

    # The fix is slow to become available, and in the meantime the broken pod is still there.
    placement.apply(workload(ns, image="web:2", minReadySeconds=300))
    placement.resyncs("pods", 1)
    placement.expect(workload(ns), "Progressing", "Available")


def test_pods_that_a_quota_refuses_fail_their_deployment(placement, cluster, ns):
    quota = cluster.create(manifest("v1/ResourceQuota", "none", ns, spec={"hard": {"pods": "0"}}))
    eventually(lambda: cluster.get(quota).get("status", {}).get("used"))

    placement.apply(workload(ns))

    assert "exceeded quota: none" in placement.expect(workload(ns), "WorkloadFailed", "Available").message


def test_a_failed_job_is_a_failure_and_retry_runs_it_again(placement, cluster, ns):
    placement.apply(job(ns, image=_CRASH))
    assert "BackoffLimitExceeded" in placement.expect(job(ns), "JobFailed", "Available").message
    uid = uid_of(cluster, job(ns))

    placement.client.retry(placement.name)

    eventually(lambda: placement.events("Recreated"))
    assert uid_of(cluster, job(ns)) != uid


def test_a_retry_runs_only_the_job_that_it_names_again(placement, cluster, ns):
    named, other = job(ns, "named", image=_CRASH), job(ns, "other", image=_CRASH)
    placement.apply(named, other)
    for each in (named, other):
        placement.expect(each, "JobFailed", "Available")
    before = [uid_of(cluster, each) for each in (named, other)]

    placement.client._transport.request("POST", "/failures/retry", {"resource": placement.resource(named).id})

    eventually(lambda: placement.events("Recreated"))
    placement.resyncs("jobs", 1)
    assert [uid_of(cluster, each) == uid for each, uid in zip((named, other), before, strict=True)] == [False, True]


@pytest.mark.kubernetes(22)
def test_a_custom_resource_follows_its_conditions_and_observed_generation(placement, cluster, ns):
    def report(generation, **conditions):
        listed = [{"type": type, "status": status, "reason": "Because"} for type, status in conditions.items()]
        status = {"observedGeneration": generation, "conditions": listed}
        cluster.patch(widget(crd, ns), {"status": status}, manager="operator", subresource="status")

    crd = definition()
    placement.apply(crd, widget(crd, ns, size=1))
    assert placement.expect(widget(crd), "NotTrackable", "Available").status == "True"

    report(1, Ready="False")
    assert "Ready condition is False (Because)" in placement.expect(widget(crd), "Progressing", "Available").message
    report(1, Ready="True")
    placement.expect(widget(crd), "Available", "Available")
    placement.apply(crd, widget(crd, ns, size=2))
    assert "yet to see the latest change" in placement.expect(widget(crd), "Progressing", "Available").message
    report(2, Ready="False", Stalled="True")
    placement.expect(widget(crd), "WorkloadFailed", "Available")

    check = {"resourceSelectors": [{"kind": "Widget"}], "conditionType": "Degraded", "status": "False"}
    placement.apply(crd, widget(crd, ns, size=2), healthChecks=[check])
    assert "no current Degraded condition" in placement.expect(widget(crd), "Progressing", "Available").message
    report(2, Degraded="False")
    placement.wait("available")


@pytest.mark.kubernetes(22)
def test_a_job_that_cleans_up_after_itself_runs_once_for_each_content(placement, cluster, ns):
    mark = cluster.audit_mark()
    for runs, image in enumerate(("job:1", "job:2"), 1):
        wanted = job(ns, image=image, ttlSecondsAfterFinished=0)
        placement.apply(wanted)
        placement.wait("available")
        eventually(lambda wanted=wanted: cluster.get(wanted) is None)
        placement.resyncs("jobs")
        placement.apply(wanted, whenToApply="IfNotDrifted")
        placement.resyncs("jobs")

        assert len(_creations(cluster, mark, ns)) == runs
        assert placement.expect(wanted, "Available", "Available").status == "True"
    assert placement.events("Repaired") == []


@pytest.mark.kubernetes(22)
def test_a_job_that_cleans_up_after_itself_runs_once_even_if_the_agent_dies_before_it_reports(make_fleet, cluster, ns):
    fleet, wanted, mark = make_fleet(), job(ns, ttlSecondsAfterFinished=0), cluster.audit_mark()
    with Proxy(fleet.url) as proxy:
        fleet.add_member(cluster, "member", hub_url=proxy.url)
        proxy.dropped.add("report")
        (placement := Placement(fleet, cluster)).submit(wanted)
        eventually(lambda: _creations(cluster, mark, ns))
        fleet.agents["member"].kill()
        eventually(lambda: (live := cluster.get(wanted)) is None or live["status"].get("completionTime"))
        eventually(lambda: (live := cluster.get(wanted)) is None or "ttlSecondsAfterFinished" not in live["spec"])

        proxy.dropped.clear()
        fleet.agents["member"].start()
        placement.wait("available")
        eventually(lambda: cluster.get(wanted) is None)
        assert (len(_creations(cluster, mark, ns)), placement.events("Repaired")) == (1, [])


@pytest.mark.parametrize(("image", "reason"), [("job:1", "Available"), (_CRASH, "JobFailed")])
@pytest.mark.kubernetes(22)
def test_a_job_that_ends_while_the_agent_is_down_keeps_its_outcome(image, reason, placement, cluster, ns):
    agent, mark = placement.fleet.agents["member"], cluster.audit_mark()
    # The Job cannot start a pod before its ServiceAccount exists.
    wanted = job(ns, image=image, ttlSecondsAfterFinished=0)
    wanted["spec"]["template"]["spec"]["serviceAccountName"] = "later"
    placement.apply(wanted)
    agent.kill()
    cluster.create(manifest("v1/ServiceAccount", "later", ns))
    eventually(lambda: cluster.get(wanted) is None)

    agent.start()

    placement.expect(wanted, reason, "Available")
    assert len(_creations(cluster, mark, ns)) == 1


def test_a_claim_that_waits_for_its_first_consumer_is_available_until_a_pod_waits_for_it(placement, cluster, ns):
    mode = {"provisioner": "example.com/none", "volumeBindingMode": "WaitForFirstConsumer"}
    waiting, classless = claim(ns, storageClassName=ns), claim(ns, "classless", storageClassName="absent")

    placement.apply(manifest("storage.k8s.io/v1/StorageClass", ns, **mode), waiting, classless)

    assert "waits for its first consumer" in placement.expect(waiting, "Available", "Available").message
    eventually(lambda: "absent does not exist" in placement.expect(classless, "Progressing", "Available").message)
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    cluster.create(manifest("v1/Pod", "user", ns, spec={**pod_spec(), "volumes": volumes}))
    assert "not bound" in placement.expect(waiting, "Progressing", "Available").message


def test_a_paused_deployment_says_that_it_is_paused(placement, ns):
    placement.apply(workload(ns))
    placement.wait("available")

    placement.apply(workload(ns, image="web:2", paused=True))

    eventually(lambda: "it is paused" in placement.expect(workload(ns), "Progressing", "Available").message, 20)
