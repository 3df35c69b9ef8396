"""A kustomization, built by kustomize."""

from fleet_api.errors import InputError
from fleet_api.manifests.documents import Document, read_stream
from hub.cli.sources.programs import run


def from_kustomize(directory: str) -> list[Document]:
    built = run("kustomize", ["build", "--", directory])
    if not built.succeeded:
        raise built.failure(f"kustomize cannot build {directory}")
    source = f"kustomize build {directory}"
    # With other files beside it, an empty build would pass unnoticed and prune what it used to hold.
    if documents := read_stream(built.output, source):
        return documents
    raise InputError(f"There are no objects in the output of {source}.")
