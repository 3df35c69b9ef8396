import pytest

from hub.decisions.scheduling.footprint import footprint


def container(cpu, field="requests", **more):
    return {"resources": {field: {"cpu": cpu, "memory": "1Mi"}}, **more}


def manifest(kind, spec, api_version="apps/v1"):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}, "spec": spec}


POD = {"containers": [container("250m"), container(0.25)]}
TEMPLATE = {"template": {"spec": POD}}


@pytest.mark.parametrize(
    ("workload", "pods"),
    [
        (manifest("Deployment", TEMPLATE | {"replicas": 3}), 3),
        (manifest("Deployment", TEMPLATE | {"replicas": 0}), 0),
        (manifest("StatefulSet", TEMPLATE), 1),
        (manifest("DaemonSet", TEMPLATE), 1),
        (manifest("Job", TEMPLATE | {"parallelism": 2}, "batch/v1"), 2),
        (manifest("Pod", POD, "v1"), 1),
        (manifest("Deployment", TEMPLATE, "example.com/v1"), 0),
    ],
)
def test_each_pod_of_a_workload_counts(workload, pods):
    assert footprint([workload, workload]) == (pods * 1.0, pods * 4 * 2**20)


@pytest.mark.parametrize(
    ("pod", "cores"),
    [
        ({"containers": [container(2, "limits")]}, 2),
        ({"containers": [container(1)], "initContainers": [container(3), container(2)]}, 3),
        ({"containers": [container(1)], "initContainers": [container(2, restartPolicy="Always")]}, 3),
        ({"containers": [container(1)], "initContainers": [container(2, restartPolicy="Always"), container(3)]}, 5),
        ({"containers": [container(1)], "initContainers": [container(3), container(1, restartPolicy="Always")]}, 3),
        ({"containers": [container(1)], "overhead": {"cpu": "250m"}}, 1.25),
        ({"containers": [container(1)], "resources": {"requests": {"cpu": 4}}, "overhead": {"cpu": 1}}, 5),
        ({"containers": [container(1)], "resources": {"limits": {"cpu": 4}}}, 1),
        ({"containers": [{}], "resources": {"limits": {"cpu": 4}}}, 4),
        ({"containers": [container("lots"), container(-1), container([]), None, {"resources": 1}]}, 0),
        ({"containers": "none"}, 0),
        (None, 0),
    ],
)
def test_a_pods_request_is_worked_out_as_kubernetes_does(pod, cores):
    assert footprint([manifest("Pod", pod, "v1")])[0] == cores
