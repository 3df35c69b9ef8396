"""Reading KubeFleet's files. This module is all that input without them has to import."""

from typing import Any

PLACEMENT_GROUP = "placement.kubernetes-fleet.io"
CLUSTER_GROUP = "cluster.kubernetes-fleet.io"


def is_kubefleet(content: Any) -> bool:
    match content:
        case {"apiVersion": str(version)} if version.partition("/")[0] in (PLACEMENT_GROUP, CLUSTER_GROUP):
            return True
    return is_envelope_config_map(content)


def is_envelope_config_map(content: Any) -> bool:
    match content:
        case {"kind": "ConfigMap", "metadata": {"annotations": {"kubernetes-fleet.io/envelope-configmap": "true"}}}:
            return True
    return False
