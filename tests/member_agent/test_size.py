"""Objects near, and past, each of Kubernetes' size limits."""

import pytest

from tests.member_agent.harness import MEMBER, Placement, assert_plain_apply_fails, uid_of
from tests.member_agent.objects import b64, config_map, definition, secret, webhook, webhooks, widget
from tests.support.names import unique
from tests.support.waiting import eventually


def test_a_900_kb_config_map_is_applied_updated_and_loses_a_key(placement, cluster, ns):
    placement.apply(config_map(ns, big="x" * 900_000, small="1"))
    placement.apply(config_map(ns, big="y" * 900_000))

    live = cluster.get(config_map(ns))
    assert live["data"] == {"big": "y" * 900_000}
    assert sum(map(len, live["metadata"]["annotations"].values())) < 200
    assert placement.expect(live, "Applied").status == "True"


def test_a_crd_over_256_kib_is_upgraded_in_place_and_keeps_its_resources(placement, cluster, ns):
    fields = {f"f{n}": {"type": "string", "description": "d" * 1000} for n in range(400)}
    crd = definition(schema={"type": "object", "properties": fields})
    placement.apply(crd)
    placement.wait("available")
    before = uid_of(cluster, crd), cluster.create(widget(crd, ns, f0="kept"))["metadata"]["uid"]

    upgraded = definition(
        crd["spec"]["group"], schema={"type": "object", "properties": {**fields, "new": fields["f0"]}}
    )
    placement.apply(upgraded, widget(crd, ns, "two", new="field"))

    assert (uid_of(cluster, crd), uid_of(cluster, widget(crd, ns))) == before
    assert cluster.get(widget(crd, ns, "two"))["spec"] == {"new": "field"}
    placement.withdraw()
    cluster.delete(crd)


def test_a_helm_release_secret_is_skipped_unless_asked_for(placement, cluster, ns):
    release = secret(ns, "sh.helm.release.v1.shop.v1", type="helm.sh/release.v1", data={"release": b64("r" * 273_000)})

    result = placement.apply(config_map(ns), release)
    assert [(each.kind, "Helm" in each.why) for each in result.skipped] == [("Secret", True)]
    assert cluster.get(release) is None

    placement.apply(config_map(ns), release, include_generated=True)
    assert cluster.get(release)["data"] == release["data"]


@pytest.fixture(scope="class")
def injected(fleet, cluster):
    """900 webhooks, to each of which another controller has added a CA bundle."""
    placement, name = Placement(fleet, cluster), unique("many")

    def configuration(count, timeout, **fields):
        return webhooks(name, [webhook(f"w{n}", timeoutSeconds=timeout, **fields) for n in range(count)])

    placement.apply(configuration(900, 5))
    paths = (f"/webhooks/{n}/clientConfig/caBundle" for n in range(900))
    bundles = [{"op": "add", "path": path, "value": b64("c" * 1400)} for path in paths]
    assert "managedFields" not in cluster.patch(configuration(0, 5), bundles, manager="injector")["metadata"]
    yield placement, configuration
    placement.withdraw()


class TestManyWebhooks:
    def test_a_live_object_near_the_storage_limit_has_a_warning(self, injected):
        placement, configuration = injected
        warnings = eventually(lambda: placement.resource(configuration(0, 5)).warnings)
        assert "storage limit of 1.5 MiB" in warnings[0]
        assert placement.resource(configuration(0, 5)).live_bytes > 1_500_000

    def test_an_object_too_large_for_server_side_apply_is_merged_from_its_last_manifest(self, injected, cluster):
        placement, configuration = injected
        wanted = configuration(895, 7)
        assert_plain_apply_fails(cluster, wanted, "etcdserver: request is too large")

        placement.apply(wanted)

        hooks = cluster.get(wanted)["webhooks"]
        assert len(hooks) == 895 and {hook["timeoutSeconds"] for hook in hooks} == {7}
        assert {hook["clientConfig"]["caBundle"] for hook in hooks} == {b64("c" * 1400)}
        assert placement.expect(wanted, "AppliedWithoutFieldTracking").status == "True"
        mark = cluster.audit_mark()
        placement.apply(wanted)
        placement.resyncs("mutatingwebhookconfigurations")
        assert [write for write in cluster.writes(since=mark) if write.name == wanted["metadata"]["name"]] == []

    def test_the_same_object_grown_past_the_limit_fails_with_its_sizes(self, injected, cluster):
        placement, configuration = injected
        before = cluster.get(configuration(0, 5))
        wanted = configuration(895, 7, matchConditions=[{"name": "long", "expression": f"'{'x' * 300}' != ''"}])

        placement.submit(wanted)

        message = placement.expect(wanted, "ObjectTooLarge").message
        assert "1,572,864 bytes" in message and "the live object has 2," in message and "fields: webhooks (" in message
        assert cluster.get(wanted) == before


def test_a_small_object_whose_ownership_was_wiped_still_loses_dropped_fields(placement, cluster, ns):
    placement.apply(config_map(ns, a="1", b="2"))
    cluster.patch(config_map(ns), {"metadata": {"managedFields": [{}]}, "data": {"theirs": "3"}})

    placement.apply(config_map(ns, a="changed", c="4"))
    assert cluster.get(config_map(ns))["data"] == {"a": "changed", "c": "4", "theirs": "3"}
    placement.expect(config_map(ns), "Applied")

    placement.apply(config_map(ns, a="changed"))
    assert cluster.get(config_map(ns))["data"] == {"a": "changed", "theirs": "3"}


def test_an_object_that_fits_only_without_field_ownership_is_created(placement, cluster, ns):
    crd = definition()
    many = widget(crd, ns, **{f"{n}-{'k' * 400}": n for n in range(2500)})
    placement.apply(crd, many)

    assert cluster.get(many)["spec"] == many["spec"]
    placement.expect(many, "AppliedWithoutFieldTracking")


@pytest.mark.parametrize(
    ("fields", "limit", "heaviest"),
    [
        ({"big": "x" * 1_100_000}, "1,048,576 bytes", "data.big"),
        ({"big": "x" * 3_200_000}, "3,145,728 bytes", "data.big"),
        ({"annotations": {"note": "x" * 300_000}}, "262,144 bytes", "metadata.annotations.note"),
    ],
    ids=["data", "request", "annotations"],
)
def test_an_object_that_cannot_fit_fails_alone_and_is_not_retried(fields, limit, heaviest, placement, cluster, ns):
    large, small = config_map(ns, "large", **fields), config_map(ns, "small")
    placement.submit(large, small)

    message = placement.expect(large, "ObjectTooLarge").message
    placement.expect(small, "Applied")

    assert limit in message and "bytes were sent" in message and f"Heaviest fields: {heaviest} (" in message
    assert cluster.get(large) is None and cluster.get(small)
    status = placement.client.placement(placement.name).status
    assert [(each.cluster_name, each.name) for each in status.failed_placements] == [(MEMBER, "large")]
    placement.expect_no_writes("configmaps", ns)


def test_a_config_map_that_another_controller_fills_has_a_warning_before_it_fails(placement, cluster, ns):
    placement.apply(config_map(ns, a="1"))
    assert placement.resource(config_map(ns)).warnings == []

    cluster.patch(config_map(ns), {"data": {"generated": "x" * 950_000}}, manager="generator")

    assert eventually(lambda: placement.resource(config_map(ns)).warnings) == [
        "Its data takes 91% of the 1 MiB limit for a ConfigMap."
    ]
    placement.expect(config_map(ns), "Applied")
