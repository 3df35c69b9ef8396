"""The API server works out what kubectl shows, so it is the oracle. The pods are on no node, and never run."""

import random

from member_agent.apply.pod_state import pod_state

STATES = [
    *[{"running": {}}, {"terminated": {"exitCode": 0, "reason": "Completed"}}] * 3,
    *({"waiting": {"reason": reason}} for reason in ("CrashLoopBackOff", "ImagePullBackOff", "PodInitializing")),
    *({"terminated": {"exitCode": 137, **how}} for how in ({"reason": "OOMKilled"}, {"signal": 9}, {})),
]


def test_a_pods_state_is_what_kubectl_shows(cluster):
    ns, pick = cluster.namespace(), random.Random(1).choice

    def statuses(containers):
        states = [(each, pick(STATES)) for each in containers]
        return [
            {"name": each["name"], "state": state, **dict.fromkeys(("ready", "started"), "running" in state)}
            for each, state in states
        ]

    ours, path = {}, f"/api/v1/namespaces/{ns}/pods"
    for number in range(60):
        main = [{"name": name, "image": "web"} for name in "ab"]
        first = [{"name": "setup", "image": "web"}, {"name": "sidecar", "image": "web", "restartPolicy": "Always"}]
        first = pick([[], [], first[:1], first[1:], first])
        spec = {"schedulerName": "none", "initContainers": first, "containers": main}
        cluster.create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"p{number}", "namespace": ns}, "spec": spec}
        )
        conditions = [{"type": each, "status": pick(["True", "False"])} for each in ("Initialized", "Ready")]
        status = {"phase": "Running", "conditions": conditions, "containerStatuses": statuses(main)}
        patch = {"status": status | {"initContainerStatuses": statuses(first)}}
        headers = {"Content-Type": "application/merge-patch+json"}
        reply = cluster.http.patch(f"{path}/p{number}/status", json=patch, headers=headers)
        ours[f"p{number}"] = pod_state(reply.raise_for_status().json())
    lines = cluster.kubectl("get", "pods", "-n", ns, "--no-headers").stdout.splitlines()
    assert ours == {line.split()[0]: line.split()[2] for line in lines}
    assert {"CrashLoopBackOff", "Init:0/2", "Running", "Completed"} <= set(ours.values())
