"""A release that followed a repository kept no record of what SOPS decrypted."""

import pytest

from tests.compatibility.released_hub import MEMBER, ReleasedHub, call, start_released_agent
from tests.compatibility.releases import RELEASES, extract
from tests.faults.test_secret_values import STEM, assert_no_marker, marker
from tests.support.git import placement
from tests.support.hub import config_map
from tests.support.waiting import eventually

pytestmark = pytest.mark.long


def test_its_revisions_and_what_its_agent_says_are_masked_and_no_object_is_rewritten(
    database_url, cluster, local_git, age, tmp_path, tmp_path_factory
):
    release, ns, remote = (
        extract(RELEASES[1], tmp_path_factory.mktemp("release")),
        cluster.namespace(),
        local_git.new_remote(),
    )
    # The release dropped this comment, so reading the same commit again gives other content.
    user_data = age.encrypt(f"#cloud-config\npassword: {marker('boot')}\n", "yaml", "--encrypted-regex=^password$")
    files = {
        "placement.yaml": placement("shop", defaultNamespace=ns, sources=[{"files": "maps"}, {"kustomize": "k"}]),
        "k/kustomization.yaml": {"configMapGenerator": [{"name": "boot", "files": ["user-data.yaml"]}]},
        "k/user-data.yaml": user_data,
        "maps/open.yaml": config_map("open", "a-public-value", ns),
    }

    def settings(version):
        manifest = config_map("settings", marker(version), ns)
        return {"maps/settings.yaml": age.encrypt(manifest, "yaml", "--encrypted-regex=^value$")}

    def drift_and_be_repaired(count):
        cluster.patch(config_map("settings", namespace=ns), {"data": {"value": "edited"}}, manager="kubectl-edit")
        eventually(lambda: len(call(old, "GET", "/events?type=Repaired")["items"]) == count)

    def replies():
        paths = ["/events", "/placements/shop/revisions/2/diff", f"/placements/shop/render?member={MEMBER}"]
        return [(path, str(call(old, "GET", path))) for path in paths]

    with ReleasedHub(release, tmp_path, None if database_url.startswith("sqlite") else database_url) as old:
        start_released_agent(release, old, cluster)
        remote.commit(files | settings("first"))
        old.cli("repo", "add", "fleet", remote.url, "--sops-age-key-file", age.key_file)
        old.cli("repo", "sync", "fleet", "--wait", "applied")
        remote.commit(settings("second"))
        old.cli("repo", "sync", "fleet", "--wait", "applied")
        drift_and_be_repaired(1)
        call(old, "PUT", "/placements/rival", {"manifests": [config_map("open", "other", ns)]})
        eventually(lambda: "placement shop" in call(old, "GET", "/placements/rival")["status"]["message"])
        old.cli("repo", "pause", "fleet")
        assert all(STEM in text for _, text in replies())

        old.hubs[0].stop()
        mark = cluster.audit_mark()
        old.upgrade_hub()
        [contested] = old.client.placement("rival").status.failed_placements
        assert contested.owner == "shop" and "placement shop" not in str(
            [old.client.placement("rival"), *old.client.placements()]
        )
        # Before the repository is read again, any value may be a decrypted one.
        assert_no_marker(replies()[1:])
        old.cli("repo", "resume", "fleet")
        old.cli("repo", "sync", "fleet", "--wait", "applied")
        assert old.client.placement("shop").status.revision == 2 and cluster.writes(since=mark) == []
        drift_and_be_repaired(2)
        assert_no_marker(replies())
        assert "a-public-value" in replies()[2][1]
