"""The changes that the fault test keeps making: to plain placements, a chart, a followed repository and a gated one."""

import itertools
import random
import threading
import time

from fleet_api.client import Client
from fleet_api.errors import ApiError, HubUnreachableError
from fleet_api.spec.placement import PlacementSpec
from fleet_sources.charts.chart_files import pack
from tests.support.git import placement
from tests.support.hub import config_map

PARTS, PADDING = 20, 2000
# The loop keeps Helm running for long enough to be killed. The password is what a second install would replace.
TEMPLATE = """
{{- range until 300 }}{{ range until 9999 }}{{ end }}{{ end }}
{{- range $name, $value := .Values.maps }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ $name }} }, data: {value: "{{ $value }}"}}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata: {name: password}
data:
  password: {{ dig "data" "password" (randAlphaNum 12 | b64enc) (lookup "v1" "Secret" "default" "password") }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hook-{{ .Values.number }}
  annotations: {helm.sh/hook: "pre-install,pre-upgrade", helm.sh/hook-delete-policy: hook-succeeded}
"""
CHART = pack({"Chart.yaml": b"apiVersion: v2\nname: demo\nversion: 1.0.0\n", "templates/all.yaml": TEMPLATE.encode()})
REAL = {"policy": {"placementType": "PickFixed", "clusterNames": ["direct", "proxied"]}}
CHECK = {"type": "Check", "endpoint": "judge", "max": 1, "duration": "1s", "interval": "1s"}
CANARY = {"name": "canary", "labelSelector": {"matchLabels": {"env": "canary"}}, "afterStageTasks": [CHECK]}


class Writer:
    """Adds and drops objects whose names never return. It also makes new placements."""

    def __init__(self, fleet, remote, seed):
        self._clients, self._remote = [Client(url, fleet.token, timeout=60) for url in fleet.urls], remote
        self._chance = random.Random(seed)
        self.wanted, self.dropped = {}, set()
        self.acknowledged, self.commits = [], []
        self.revision_of = {}
        """By the number of a change."""
        self.done = threading.Event()

    def run(self):
        for number in range(100_000):
            if self.done.wait(0.3):
                return
            if number % 5 == 0:
                self.commit(number)
            elif number % 10 == 1:
                self._change_chart(number)
            elif number % 30 == 2:
                spec = REAL | {"strategy": {"stages": [CANARY]}}
                self._apply("gated", number, self._next_objects("gated", number, keep=1), spec)
            else:
                name = f"once-{number}" if number % 10 == 9 else f"app-{self._chance.randrange(3)}"
                self._apply(name, number, self._next_objects(name, number))

    def _next_objects(self, name, number, keep=3):
        objects = {**self.wanted.get(name, {}), f"{name}-anchor": str(number)}
        items = sorted(each for each in objects if "-item-" in each)
        for gone in self._chance.sample(items, max(0, len(items) + 1 - keep)):
            self.dropped.add(gone)
            del objects[gone]
        return objects | {f"{name}-item-{number}": "1"}

    def commit(self, number):
        objects = self.wanted["git"] = self._next_objects("git", number)
        maps = {"apiVersion": "v1", "kind": "List", "items": [config_map(*each) for each in objects.items()]}
        self.commits.append(self._remote.commit({"git/placement.yaml": placement("git"), "git/maps.yaml": maps}))

    def _change_chart(self, number):
        objects = self._next_objects("chart", number) | {f"chart-part-{n}": "x" * PADDING for n in range(PARTS)}
        source = {"chart": "demo", "namespace": "default", "values": {"maps": objects, "number": number}}
        self._apply("chart", number, objects, REAL | {"sources": [{"helm": source}]}, charts={"demo": CHART})

    def _apply(self, name, number, objects, spec=None, charts=None):
        """Tries again until one hub acknowledges, as a pipeline would."""
        manifests = [] if charts else [config_map(*each) for each in objects.items()]
        for client in itertools.islice(itertools.cycle(self._chance.sample(self._clients, 2)), 600):
            try:
                result = client.apply(name, manifests, spec and PlacementSpec.model_validate(spec), charts=charts)
            except (HubUnreachableError, ApiError) as error:
                assert getattr(error, "status", 503) == 503, error
                time.sleep(0.2)
            else:
                self.wanted[name], self.revision_of[number] = objects, result.status.revision
                self.acknowledged.append((name, result.status.revision))
                return
        raise AssertionError("no hub took the change")
