"""Short ways to write members and policies."""

from fleet_api.spec.policy import Policy
from hub.decisions.scheduling.candidate import Candidate


def member(name, labels="", **fields):
    """`labels` is written `env=prod region=west`."""
    return Candidate(name, dict(label.split("=") for label in labels.split()), **fields)


def regions(names, **fields):
    """Members named as in `a1 a2 b1`, each in the region of its first letter."""
    return [member(name, f"region={name[0]}", **fields) for name in names.split()]


def silent(name, labels="", seconds=1000):
    return member(name, labels, state="Silent", silent_seconds=seconds)


def labelled(**labels):
    return {"labelSelector": {"matchLabels": labels}}


def having(name, operator, value):
    return {"propertySelector": {"matchExpressions": [{"name": name, "operator": operator, "values": [value]}]}}


def sorted_by(name, order):
    return {"propertySorter": {"name": name, "sortOrder": order}}


def pick_all(require=(), prefer=(), **fields):
    affinity = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"clusterSelectorTerms": list(require)},
        "preferredDuringSchedulingIgnoredDuringExecution": [
            {"weight": weight, "preference": term} for weight, term in prefer
        ],
    }
    return Policy.model_validate({"affinity": {"clusterAffinity": affinity}, **fields})


def pick(count, spread=(), **fields):
    return pick_all(placementType="PickN", numberOfClusters=count, topologySpreadConstraints=list(spread), **fields)


def pick_fixed(*names):
    return Policy(placement_type="PickFixed", cluster_names=list(names))


def by(key, max_skew=1, hard=True):
    return {"topologyKey": key, "maxSkew": max_skew, "whenUnsatisfiable": "DoNotSchedule" if hard else "ScheduleAnyway"}
