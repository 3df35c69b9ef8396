"""What is running in a namespace, read with kubectl, which knows every way to log in to a cluster."""

import re
from typing import NamedTuple

from fleet_api.errors import InputError
from fleet_runtime.programs import run
from fleet_sources.manifests.documents import Document, flatten, read_stream
from fleet_sources.manifests.validation import check_namespace

_EVENTS = ("events", "events.events.k8s.io")
_FORBIDDEN = re.compile(r"Error from server \(Forbidden\): (\S+) is forbidden")
# Field ownership tells the cleaner which node ports were chosen by a person.
_AS_JSON = ("--output=json", "--show-managed-fields")

_API_STATES = '{range .items[*]}{.metadata.name} {.status.conditions[?(@.type=="Available")].status}{"\\n"}{end}'


class ClusterNamespace(NamedTuple):
    name: str
    kubeconfig: str | None = None
    context: str | None = None


def kubectl_options(namespace: ClusterNamespace) -> list[str]:
    check_namespace(namespace.name)
    options = {"namespace": namespace.name, "kubeconfig": namespace.kubeconfig, "context": namespace.context}
    return ["--request-timeout=60s", *(f"--{option}={value}" for option, value in options.items() if value)]


def from_cluster(namespace: str, *, kubeconfig: str | None, context: str | None) -> tuple[list[Document], list[str]]:
    """The Namespace and its objects as the server has them. They are cleaned later, like any other export."""
    options = kubectl_options(ClusterNamespace(namespace, kubeconfig, context))
    source, cannot = f"namespace {namespace}", f"Cannot capture the namespace {namespace}"

    itself = run("kubectl", [*options, "get", *_AS_JSON, "--", "namespace", namespace])
    if not itself.succeeded:
        raise itself.failure(cannot)
    # An aggregated API without a backend may fail this command, which lists the others all the same.
    served = run("kubectl", [*options, "api-resources", "--namespaced", "--verbs=list,patch", "--output=name"])
    resources = [name for name in served.output.decode().split() if name not in _EVENTS]
    if not resources:
        raise served.failure(cannot)
    notes = [] if served.succeeded else [f"Some kinds are not captured: {line}" for line in served.messages[-1:]]
    notes += _unavailable_apis(options)

    listed = run("kubectl", [*options, "get", *_AS_JSON, "--", ",".join(resources)])
    if not listed.succeeded:
        errors = [_FORBIDDEN.match(line) for line in listed.messages if not line.startswith("Warning:")]
        forbidden = [error[1] for error in errors if error]
        # Any other error may be a passing one, and a capture with a gap would prune what the last one placed.
        if not errors or not all(errors):
            raise listed.failure(cannot)
        if "secrets" in forbidden:
            raise InputError(
                f"{cannot}: this user may not list its Secrets. Use one who may, "
                "or choose the kinds yourself: kubectl get deployments,services -o yaml | fleethub apply NAME -f -"
            )
        notes.append(f"Not captured, because this user may not list them: {', '.join(forbidden)}.")
    documents = flatten(read_stream(itself.output, source) + read_stream(listed.output, source))
    return documents, notes + _not_captured_notes(documents)


def _unavailable_apis(options: list[str]) -> list[str]:
    """Discovery leaves these out silently. A user who may not list them gets no output here."""
    states = run("kubectl", [*options, "get", "apiservices", f"--output=jsonpath={_API_STATES}"]).output.decode()
    down = [line.split()[0] for line in states.splitlines() if not line.endswith(" True")]
    return [f"Some kinds are not captured: the API {name} is not available." for name in down]


def _not_captured_notes(documents: list[Document]) -> list[str]:
    kinds = {(document.content["apiVersion"].rpartition("/")[0], document.content["kind"]) for document in documents}
    notes = []
    if ("", "PersistentVolumeClaim") in kinds:
        notes.append("PersistentVolumeClaims are captured without their data.")
    if custom := sorted(f"{kind}.{group}" for group, kind in kinds if "." in group and not group.endswith(".k8s.io")):
        notes.append(f"Members need the CRDs for {', '.join(custom)}, which are not in the namespace.")
    return notes
