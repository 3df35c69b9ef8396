"""Objects and values that look like the placement's own, and must outlast it all the same."""

import pytest

from tests.member_agent.harness import uid_of
from tests.member_agent.objects import config_map, job, manifest, pod_spec, service
from tests.support.waiting import eventually

_KEEP = {"fleethub/prune": "false"}


def _ignoring(*paths):
    return {"ignoreFields": [{"paths": list(paths)}]}


def test_a_copy_of_a_placed_object_is_somebody_elses(new_placement, cluster, ns):
    new_placement().apply(config_map(ns, a="1"))
    marks = {key: cluster.get(config_map(ns))["metadata"][key] for key in ("labels", "annotations")}
    copy = config_map(ns, "copy", a="theirs")
    cluster.create({**copy, "metadata": copy["metadata"] | marks})
    second = new_placement()

    second.submit(config_map(ns, "copy", a="2"), whenToTakeOver="Never")
    second.expect(copy, "NotTakenOver")
    second.withdraw()

    assert cluster.get(copy)["data"] == {"a": "theirs"}


@pytest.mark.parametrize(("first", "newest", "stays"), [(None, _KEEP, True), (_KEEP, None, True), (None, None, False)])
def test_the_prune_annotation_counts_in_a_revision_that_never_arrived(first, newest, stays, placement, cluster, ns):
    placement.apply(config_map(ns, annotations=first, a="1"))
    placement.client.pause(placement.name)
    placement.submit(config_map(ns, annotations=newest, a="2"))

    placement.withdraw()

    assert (cluster.get(config_map(ns)) is not None) == stays


def test_taking_the_prune_annotation_off_again_lets_the_object_go(placement, cluster, ns):
    placement.apply(config_map(ns, annotations=_KEEP))
    placement.apply(config_map(ns))
    placement.withdraw()
    assert cluster.get(config_map(ns)) is None


def test_a_takeover_leaves_an_ignored_field_that_the_manifest_lacks(placement, cluster, ns):
    cluster.kubectl("apply", "-f", "-", input=config_map(ns, a="1", old="1", cacheSize="9"))
    placement.apply(config_map(ns, a="1"), **_ignoring("/data/cacheSize"))
    assert cluster.get(config_map(ns))["data"] == {"a": "1", "cacheSize": "9"}


def test_an_ignored_field_stays_when_the_manifest_drops_it(placement, cluster, ns):
    rule = _ignoring("/data/c")
    placement.apply(config_map(ns, a="1", c="first"), **rule)
    cluster.patch(config_map(ns), {"data": {"c": "tuned"}}, manager="kubectl-patch")
    placement.apply(config_map(ns, a="2", c="first"), **rule)

    placement.apply(manifest("v1/ConfigMap", "settings", ns), **rule)

    assert cluster.get(config_map(ns))["data"] == {"c": "tuned"}


def test_ignoring_a_mapping_claims_none_of_the_keys_that_others_add(placement, cluster, ns):
    placement.apply(config_map(ns, a="1"), **_ignoring("/data"))
    cluster.patch(config_map(ns), {"data": {"mine": "precious"}}, manager="kubectl-patch")
    placement.apply(config_map(ns, a="2"), **_ignoring("/data"))
    assert cluster.get(config_map(ns))["data"] == {"a": "1", "mine": "precious"}

    placement.apply(config_map(ns, a="2"))

    assert cluster.get(config_map(ns))["data"] == {"a": "2", "mine": "precious"}


@pytest.mark.parametrize("path", ["/spec/selector", "/spec/selector/colour"])
def test_an_ignored_key_stays_in_a_mapping_that_is_replaced_whole(path, placement, cluster, ns):
    placement.apply(service(ns, selector={"app": "web"}), **_ignoring(path))
    cluster.patch(service(ns), {"spec": {"selector": {"colour": "green"}}}, manager="switcher")

    placement.apply(service(ns, selector={"app": "web"}, ports=[{"port": 81}]), **_ignoring(path))

    assert cluster.get(service(ns))["spec"]["selector"] == {"app": "web", "colour": "green"}


def test_an_object_is_recreated_only_if_its_replacement_fits_the_quota(placement, cluster, ns):
    def pod(cpu):
        spec = pod_spec(resources={"requests": {"cpu": cpu}})
        return manifest("v1/Pod", "only", ns, annotations={"fleethub/recreate": "true"}, spec=spec)

    hard = {"requests.cpu": "1", "pods": "1"}
    quota = cluster.create(manifest("v1/ResourceQuota", "small", ns, spec={"hard": hard}))
    eventually(lambda: cluster.get(quota).get("status", {}).get("used"))
    placement.apply(pod("600m"))
    uid = uid_of(cluster, pod("600m"))

    placement.submit(pod("1100m"))
    placement.expect(pod("1100m"), "QuotaExceeded")
    assert "deletionTimestamp" not in cluster.get(pod("600m"))["metadata"]

    placement.apply(pod("900m"))
    assert uid_of(cluster, pod("900m")) != uid


def test_a_retry_does_not_delete_a_failed_job_that_pruning_would_keep(placement, cluster, ns):
    kept, own = (job(ns, name, image="fleethub.invalid/crash") for name in ("kept", "own"))
    kept["metadata"]["annotations"] = _KEEP
    placement.apply(kept, own)
    for each in (kept, own):
        placement.expect(each, "JobFailed", "Available")
    uid = uid_of(cluster, kept)

    placement.client.retry(placement.name)

    [event] = eventually(lambda: placement.events("Recreated"))
    assert "/own" in event and uid_of(cluster, kept) == uid
