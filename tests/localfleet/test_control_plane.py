import psutil

from tests.support.waiting import eventually


def test_a_control_plane_starts_again_with_its_state_on_its_port(fresh_cluster):
    cluster = fresh_cluster(controllers=False)
    made = cluster.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kept"}})

    cluster.stop()
    assert not any(process.running for process in cluster.processes)
    cluster.start()

    assert cluster.get("ConfigMap", "kept", "default")["metadata"]["uid"] == made["metadata"]["uid"]


def test_etcd_runs_with_the_variable_without_which_it_exits_on_arm64(cluster):
    assert psutil.Process(cluster.etcd.pid).environ()["ETCD_UNSUPPORTED_ARCH"] == "arm64"


def test_the_audit_log_tells_the_agents_writes_from_other_requests(cluster):
    namespace = cluster.namespace()
    as_agent = [f"--kubeconfig={cluster.agent_kubeconfig}", f"--namespace={namespace}"]
    mark = cluster.audit_mark()

    cluster.kubectl("create", "configmap", "by-admin", f"--namespace={namespace}")
    cluster.kubectl("create", "configmap", "rehearsed", "--dry-run=server", *as_agent)
    cluster.kubectl("create", "configmap", "by-agent", *as_agent)

    writes = eventually(lambda: [write for write in cluster.writes(since=mark) if write.namespace == namespace])
    assert [(w.verb, w.resource, w.name, w.status) for w in writes] == [("create", "configmaps", "by-agent", 201)]
