"""Pruning waits until the workloads that the revision changed have rolled."""

import pytest

from tests.member_agent.harness import MEMBER
from tests.member_agent.objects import config_map, job, workload

FAILS = "fleethub.invalid/fail"


def app(ns, settings, **options):
    uses = {"envFrom": [{"configMapRef": {"name": settings}}]}
    return config_map(ns, settings), workload(ns, container=uses, **options)


@pytest.mark.parametrize("kind", ["Deployment", "DaemonSet"])
def test_a_replaced_config_map_stays_while_old_pods_may_need_it(kind, placement, fleet, cluster, ns):
    placement.apply(*app(ns, "web-1", kind=kind))
    placement.wait("available")

    def is_kept(*names):
        for name in names:
            message = placement.expect(config_map(ns, name), "PruneDeferred").message
            assert message == f"It is kept until {kind} {ns}/web has rolled out."
        placement.resyncs("configmaps")
        [binding] = placement.client.bindings(placement.name)
        assert f"At pruning, which waits until {kind} {ns}/web has rolled out." in binding.message
        return all(cluster.get(config_map(ns, name)) for name in names)

    placement.submit(*app(ns, "web-2", kind=kind, image=FAILS))
    assert is_kept("web-1")
    if kind == "Deployment":
        fleet.agents[MEMBER].kill()
        fleet.agents[MEMBER].start()
        placement.resyncs("configmaps")
        assert is_kept("web-1")
        placement.submit(*app(ns, "web-2", kind=kind, image=FAILS), config_map(ns, "other"))
        placement.expect(config_map(ns, "other"), "Applied")
        assert is_kept("web-1")

    placement.apply(*app(ns, "web-3", kind=kind))
    assert [cluster.get(config_map(ns, name)) for name in ("web-1", "web-2")] == [None, None]


def test_a_renamed_workload_stays_until_its_successor_is_available(placement, cluster, ns):
    placement.apply(workload(ns, "old"))
    placement.submit(workload(ns, "new", image=FAILS))
    placement.expect(workload(ns, "old"), "PruneDeferred")

    placement.apply(workload(ns, "new"))
    assert cluster.get(workload(ns, "old")) is None


def test_a_workload_that_the_revision_leaves_alone_holds_nothing_up(placement, cluster, ns):
    broken = workload(ns, image=FAILS)
    placement.apply(broken, config_map(ns))
    placement.apply(broken)
    assert cluster.get(config_map(ns)) is None


def test_a_post_hook_does_not_wait_for_a_workload_which_may_need_it(placement, cluster, ns):
    migration = job(ns, annotations={"helm.sh/hook": "post-upgrade"})
    placement.apply(*app(ns, "web-1"), migration)
    placement.submit(*app(ns, "web-2", image=FAILS), migration)
    placement.expect(migration, "HookSucceeded")
    assert cluster.get(config_map(ns, "web-1"))
