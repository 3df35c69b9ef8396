from tests.member_agent.objects import workload
from tests.support.hub import config_map


def test_find_shows_versions_by_member_and_marks_a_silent_one(small_hub):
    hub = small_hub
    east, _ = hub.add_member("east"), hub.add_member("west")
    spec = {"strategy": {"rollingUpdate": {"maxUnavailable": "100%"}}}
    old = workload("default", image="web:1")
    old["metadata"]["labels"] = {"helm.sh/chart": "shop-1.2.0"}
    hub.apply("shop", [old], spec)
    hub.converge()
    hub.apply("shop", [workload("default", image="web:2")], spec)
    east.report("shop")
    hub.pass_time(100, silent=["west"])
    viewer = hub.visitor("viewer")
    page = viewer.read("/find?image=web")
    assert "2 versions on 2 members" in page and "is-Silent" in page
    page = viewer.read("/find?chart=shop")
    assert "1 version on 1 member" in page and "shop:1.2.0" in page

    address = f"/placements/shop/resources/{next(hub.client.resources('shop', member='west')).id}"
    assert "west cannot be asked" in viewer.read(f"{address}/describe")
    assert viewer.get(f"{address}/logs").status_code == 403


def test_placements_labels_filter_the_overview_failures_and_events(small_hub):
    hub, east = small_hub, small_hub.add_member("east")
    for name, team in (("shop", "web"), ("lake", "data")):
        hub.apply(name, [config_map(name)], {"labels": {"team": team}})
    viewer = hub.visitor("viewer")
    pages = [viewer.read("/?placement=team%3Dweb")]
    for name in ("shop", "lake"):
        east.report(name, failing={name: "Forbidden"})
    pages += [viewer.read(f"/{path}?selector=team%3Dweb") for path in ("failures", "events")]
    assert all("/placements/shop" in page and "/placements/lake" not in page for page in pages)
