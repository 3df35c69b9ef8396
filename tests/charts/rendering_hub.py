"""A hub that runs real Helm, for simulated agents that answer its lookups."""

from prometheus_client import REGISTRY

from fleet_api.models.charts import Lookup, LookupReply
from fleet_sources.bundle import assemble
from fleet_sources.files import Files
from fleet_sources.manifests.documents import Document
from fleet_sources.manifests.prepare import placement_document
from hub.features.members import requests
from hub.store import blobs, schema
from tests.charts.writing import secret
from tests.support import hub as in_process

CORE = {"v1": [{"name": f"{kind.lower()}s", "kind": kind, "namespaced": True} for kind in ("ConfigMap", "Secret")]}
ALARMS = {"alarms.example.com/v1": [{"name": "alarms", "kind": "Alarm", "namespaced": True}]}
RANDOM = secret("key", "{{ randAlphaNum 20 }}")
KEPT_KEY = '{{ with lookup "v1" "Secret" "default" "key" }}{{ b64dec .data.value }}{{ else }}{{ uuidv4 }}{{ end }}'


class Hub(in_process.Hub):
    """Its simulated agents answer a request as soon as it is made, from `live`, unless they are in `mute`."""

    def __init__(self, database_url):
        super().__init__(database_url)
        self.live, self.mute = {}, set()
        self.database.on_commit = lambda hints: hints.members and self._answer()
        self._runs = REGISTRY.get_sample_value("fleethub_helm_runs_total")

    def _answer(self):
        names = {row.id: row.name for row in self.rows(schema.MemberRow)}
        for row in self.rows(schema.RequestRow):
            if row.answer or (name := names[row.member_id]) in self.mute:
                continue
            answer = {"releases": []}
            if row.kind == "Lookup":
                asked = Lookup.model_validate_json(self.database.read(blobs.read, [row.body])[row.body])
                found = (self.live.get((name, each.name)) for each in asked.queries)
                replies = (
                    LookupReply(status=200, body=each) if each else LookupReply.refusal(404, "") for each in found
                )
                answer = {"replies": [each.to_json() for each in replies]}
            self.database.write(
                requests.record_answers, [requests.Answer(self.agents[name].token, row.id, answer)], True
            )

    def join(self, *names, site=None, apis=CORE):
        for name in names:
            self.add_member(name, {"site": site or name})
            self.facts(name, apis)

    def facts(self, name, apis, version="v1.34.3"):
        facts = {"agentVersion": "1", "kubernetesVersion": version, "apis": apis}
        self.agents[name].post("facts", {"instance": "first", **facts})
        self.run_tasks()

    def submitted(self, chart, spec=None, **source):
        spec = {"sources": [{"helm": {"chart": str(chart), **source}}], **(spec or {})}
        bundle = assemble([Document(placement_document("app", spec), "placement.yaml", 1)], files=Files())
        return {"name": "app", "manifests": [], "spec": bundle.spec, "charts": bundle.charts}

    def place(self, chart, spec=None, *, client=None, **source):
        result = (client or self.client).apply(**self.submitted(chart, spec, **source))
        self.converge()
        return result

    def objects(self, member):
        work = self.agents[member].work("app")
        digests = {each.name: each.digest for each in (work.resources if work else ()) if each.digest}
        manifests = self.database.read(blobs.load_manifests, digests.values())
        return {name: manifests[digest] for name, digest in digests.items()}

    def values(self, name):
        return {member: self.objects(member).get(name, {}).get("data", {}).get("value") for member in self.agents}

    def helm_runs(self):
        """Since the last call."""
        before, self._runs = self._runs, REGISTRY.get_sample_value("fleethub_helm_runs_total")
        return self._runs - before
