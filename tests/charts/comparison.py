"""Comparing what fleethub makes of any chart with what Helm makes of it. CONTRIBUTING.md says how to run it."""

import copy
import json
import subprocess

import yaml

from fleet_api.field_diff import differences
from fleet_api.identity import Identity
from fleet_sources.manifests.documents import read_stream
from fleet_sources.manifests.prepare import placement_document, prepare_manifests
from tests.support.waiting import eventually

# Otherwise each member would wait a minute for the last one's objects that tell nothing of their health.
ALL_AT_ONCE = {"strategy": {"rollingUpdate": {"maxUnavailable": "100%"}}}
_MARKERS = ("fleethub", "meta.helm.sh/", "deployment.kubernetes.io/revision", "pv.kubernetes.io/", "volume.")
_OF_THE_SERVER = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")
_ALLOCATED = ("clusterIP", "clusterIPs", "nodePort", "healthCheckNodePort", "volumeName")


def helm(*arguments, cluster=None, values=None):
    options = [f"--kubeconfig={cluster.kubeconfig if cluster else '/dev/null'}", *(["--values=-"] if values else [])]
    command = ["helm", *map(str, arguments), *options]
    result = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout


def member_values(by_site):
    return [
        {"clusterSelector": {"clusterSelectorTerms": [{"labelSelector": {"matchLabels": {"site": site}}}]}, "values": v}
        for site, v in by_site.items()
    ]


def compare_with_helm(fleet, members, third, chart, name, steps):
    """Each step has the values of each member. The first is an install, and the others are upgrades.

    Returns how many objects were compared.
    """
    ours, placed = {member: [] for member in members}, {member: [] for member in members}
    for step in steps:
        source = {"chart": str(chart), "namespace": name, "createNamespace": True, "memberValues": member_values(step)}
        placement = placement_document(name, {"sources": [{"helm": source}], **ALL_AT_ONCE})
        fleet.cli("apply", "-f", "-", "--wait", "applied", "--timeout", "4m", input=[placement])
        for member, cluster in members.items():
            placed[member] += fleet.client.render(name, member).manifests
            ours[member].append(_live(cluster, placed[member]))

    compared = 0
    for member in members:
        seen = {}
        for step, mine in zip(steps, ours[member], strict=True):
            options = name, chart, "--namespace", name
            helm("upgrade", "--install", "--create-namespace", *options, cluster=third, values=step[member])
            released = (helm("get", part, name, "-n", name, cluster=third) for part in ("manifest", "hooks"))
            crds = [each for each in _template(options, step[member]) if each["kind"] == "CustomResourceDefinition"]
            namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            seen |= _by_identity([namespace, *crds, *(each for text in released for each in _manifests(text, name))])
            theirs, generated = _live(third, seen.values()), _generated(options, step[member])
            # What an earlier step placed must be gone, or still there, on both sides.
            assert sorted(map(str, mine)) == sorted(map(str, theirs)), f"{member} has other objects than Helm made"
            found = [
                (str(identity), path, left, right)
                for identity in theirs
                for path, left, right, _ in differences(mine[identity], theirs[identity])
                if (identity, path) not in generated
            ]
            assert not found, f"{member} differs from Helm:\n{yaml.safe_dump(found)}"
            compared += len(theirs)
        _uninstall(third, name, seen)
    return compared


def _manifests(text, namespace):
    documents = read_stream(text.encode(), "helm")
    return prepare_manifests(
        documents, default_namespace=namespace, include_generated=True, may_be_empty=True
    ).manifests


def _by_identity(manifests):
    return {Identity.of(each): each for each in manifests if each["metadata"].get("name")}


def _template(options, values):
    return _manifests(helm("template", "--include-crds", "--kube-version=1.34.0", *options, values=values), options[-1])


def _generated(options, values):
    """The fields that differ between two renders."""
    first, second = (_by_identity(_template(options, values)) for _ in range(2))
    return {(each, path) for each in first for path, *_ in differences(first[each], second.get(each))}


def _live(cluster, manifests):
    wanted = _by_identity(manifests)

    def settled():
        found = {identity: cluster.get(manifest) for identity, manifest in wanted.items()}
        assert not any(each and each["metadata"].get("deletionTimestamp") for each in found.values())
        return [{identity: _comparable(each) for identity, each in found.items() if each}]

    return eventually(settled)[0]


def _comparable(live):
    live = copy.deepcopy(live)
    live.pop("status", None)
    metadata = live["metadata"]
    uid = metadata["uid"]
    for field in _OF_THE_SERVER:
        metadata.pop(field, None)
    for field in ("labels", "annotations"):
        metadata[field] = {key: value for key, value in metadata.get(field, {}).items() if not key.startswith(_MARKERS)}
    # Helm's marker.
    metadata["labels"].pop("app.kubernetes.io/managed-by", None)
    spec = live.get("spec") if live["kind"] in ("Service", "PersistentVolumeClaim") else {}
    for holder in (spec, *spec.get("ports", ())):
        holder.update({field: "allocated" for field in _ALLOCATED if holder.get(field) not in (None, "None", ["None"])})
    return json.loads(json.dumps(live).replace(uid, "uid"))


def _uninstall(cluster, name, objects):
    helm("uninstall", name, "-n", name, "--no-hooks", cluster=cluster)
    left = [each for each in objects.values() if each["kind"] != "Namespace"]
    for manifest in sorted(left, key=lambda each: each["kind"] == "CustomResourceDefinition"):
        cluster.delete(manifest)
    eventually(lambda: not any(cluster.get(each) for each in left), timeout=120)
