"""A released hub and agent with something of everything in them, and all that the API says about it."""

import json

import httpx

from fleet_api.context import write_private
from localfleet.product import agent_process
from tests.support.fleet import Fleet
from tests.support.hub import config_map, secret
from tests.support.waiting import eventually

MEMBER = "east"
GATED = {"strategy": {"stages": [{"name": "all", "beforeStageTasks": [{"type": "Approval"}]}]}}
_SITE = {"op": "add", "path": "/data/site", "value": "${MEMBER-CLUSTER-NAME}.${MEMBER-CLUSTER-LABEL-KEY-env}"}
OVERRIDDEN = {
    "overrides": [{"resourceSelectors": [{"kind": "ConfigMap"}], "overrideRules": [{"jsonPatchOverrides": [_SITE]}]}]
}
PHASES = {"shop": "Available", "gated": "AwaitingApproval", "paused": "Paused"}


def placement(name, spec):
    return {"apiVersion": "fleethub/v1", "kind": "Placement", "metadata": {"name": name}, "spec": spec}


def shop(namespace, value):
    pod = {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "web", "image": f"web:{value}"}]}}
    web = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web", "namespace": namespace}}
    web["spec"] = {"selector": {"matchLabels": {"app": "web"}}, "template": pod}
    return [web, config_map("settings", f"{value} é☃", namespace), secret("login", f"password-{value}", namespace)]


def start_released_agent(release, fleet, cluster):
    token_file, log = fleet.directory / "agent.token", fleet.directory / "logs" / "agent.log"
    write_private(token_file, fleet.cli("member", "add", MEMBER, "--label", "env=prod", env=release.env).stdout)
    agent = agent_process(MEMBER, fleet.url, token_file, cluster.agent_kubeconfig, log, ["--resync", "0.5"])
    agent.env, fleet.agents[MEMBER] = release.env, agent
    agent.start()
    fleet.wait_joined()


class ReleasedHub(Fleet):
    """Runs the release until `upgrade_hub`. It is filled over plain HTTP, so this version shapes no data."""

    def __init__(self, release, directory, database_url):
        # With this lease, a member does not fall silent while its hub is being upgraded.
        super().__init__(directory, database_url=database_url, env=release.env | {"FLEETHUB_LEASE_SECONDS": "3600"})
        self.release = release

    def fill(self, cluster):
        self.namespace = namespace = cluster.namespace()
        start_released_agent(self.release, self, cluster)
        call(self, "POST", "/members", {"name": "absent", "labels": {"env": "lab"}, "taints": [{"key": "gpu"}]})
        deployer = {"name": "pipeline", "role": "deployer", "scope": {"placements": ["shop"]}}
        self.deployer_token = call(self, "POST", "/tokens", deployer)["token"]
        self.revoked_token = call(self, "POST", "/tokens", {"name": "former"})["token"]
        call(self, "DELETE", "/tokens/former")

        self._apply("broken", [config_map("broken", "1", namespace) | {"data": {"not a key": ""}}])
        self._apply("paused", [config_map("paused", "1", namespace)])
        self._apply("gated", [config_map("gated", "1", namespace)], GATED)
        call(self, "POST", "/placements/gated/approve", {"stage": "all"})
        self._apply("shop", [*shop(namespace, "1"), config_map("dropped", "1", namespace)], OVERRIDDEN)
        for name in PHASES:
            self._wait_until_recorded(name)
        call(self, "POST", "/placements/paused/pause")
        self._apply("paused", [config_map("paused", "2", namespace)])
        self._apply("gated", [config_map("gated", "2", namespace)], GATED)
        self.latest_shop = shop(namespace, "2")
        self.latest_shop[0]["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}
        self._apply("shop", self.latest_shop, OVERRIDDEN)
        self._wait_until_recorded("shop")

        eventually(lambda: phases(self).items() >= PHASES.items() and call(self, "GET", "/failures")["items"])
        eventually(lambda: cluster.get("ConfigMap", "dropped", namespace) is None)
        eventually(lambda: len(call(self, "GET", "/placements/shop/resources")["items"]) == 3)

    def upgrade_hub(self):
        """Start the stopped hub as this version."""
        # The hub's process shares this dictionary.
        del self.env["PYTHONPATH"]
        if "FLEETHUB_DATABASE_URL" in self.env:
            self.cli("db", "upgrade")
        self.hubs[0].start()
        self.wait_ready()

    def _apply(self, name, manifests, spec=None):
        call(self, "PUT", f"/placements/{name}", {"manifests": manifests, "spec": spec or {}})

    def _wait_until_recorded(self, name):
        eventually(lambda: call(self, "GET", f"/placements/{name}/revisions")["items"][0].get("outcome") == "Available")


def call(fleet, method, path, body=None, *, token=None, status=None):
    headers = {"Authorization": f"Bearer {token or fleet.token}"}
    url = f"{fleet.url}/api/v1{path}"
    reply = httpx.request(method, url, json=body, headers=headers, trust_env=False, verify=False, timeout=60)
    assert reply.status_code == status if status else reply.is_success, f"{method} {path}: {reply.text}"
    return json.loads(reply.content or "null")


def phases(fleet):
    return {name: call(fleet, "GET", f"/placements/{name}")["status"]["phase"] for name in PHASES}


def read_everything(fleet):
    """Each path's reply."""
    paths = ["/members", "/tokens", "/failures"]
    for name in [*PHASES, "broken"]:
        root = f"/placements/{name}"
        paths += [root, f"{root}/revisions", f"{root}/render?member={MEMBER}&showSecrets=true"]
        paths += [f"{root}/revisions/2/diff"] if name in PHASES else []
        resources = call(fleet, "GET", f"{root}/resources")["items"]
        paths += [f"{root}/resources/{each['id']}?showSecrets=true" for each in resources]
    replies = {path: call(fleet, "GET", path) for path in paths}
    # Versions differ in whether a rollout that waits is False or Unknown. The phase says that it waits.
    for status in (replies[f"/placements/{name}"]["status"] for name in ("gated", "paused")):
        status["conditions"] = [each for each in status["conditions"] if each["status"] == "True"]
    return replies


def read_events(fleet):
    fields = ("id", "time", "type", "actor", "message", "placement", "member")
    return {tuple(map(event.get, fields)) for event in call(fleet, "GET", "/events?limit=500")["items"]}


def losses(old, new, ignored, at=""):
    """Where `new` no longer says what `old` did. It may have more fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [each for key in old.keys() - ignored for each in losses(old[key], new.get(key), ignored, f"{at} {key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [each for n, item in enumerate(old) for each in losses(item, new[n], ignored, f"{at} {n}")]
    return [] if old == new else [f"{at}: {old!r} became {new!r}"]
