"""One input as a whole: its Placement, if it has one, and its manifests."""

from collections.abc import Sequence
from os import PathLike, fspath

from fleet_api.kubefleet import is_kubefleet
from fleet_api.manifests.documents import Document, flatten
from fleet_api.manifests.paths import read_paths
from fleet_api.manifests.prepare import Bundle, is_placement, prepare_manifests, read_placement
from fleet_api.manifests.sops import refuse_ciphertext
from fleet_api.models.placements import Skipped


def read_bundle(
    *paths: str | PathLike[str],
    recursive: bool = False,
    name: str | None = None,
    default_namespace: str | None = None,
    include_generated: bool = False,
) -> Bundle:
    """Read files and folders as `fleethub apply -f` does. Raises InputError.

    `name` chooses among several KubeFleet placements.
    """
    documents = read_paths([fspath(path) for path in paths], recursive=recursive)
    return assemble(documents, name=name, default_namespace=default_namespace, include_generated=include_generated)


def assemble(
    documents: Sequence[Document],
    *,
    name: str | None = None,
    default_namespace: str | None = None,
    include_generated: bool = False,
) -> Bundle:
    for document in documents:
        refuse_ciphertext(document.content, document.where)
    notes = [f"{document.source} has no objects." for document in documents if document.content is None]
    documents = flatten(documents)
    placements = [document for document in documents if is_placement(document)]
    objects = [document for document in documents if not is_placement(document)]
    if len(placements) > 1:
        raise placements[1].refusal(f"a second Placement; the first is at {placements[0].where}. Apply one at a time.")
    own_name, spec = read_placement(placements[0]) if placements else (None, None)
    namespace = default_namespace or (spec.default_namespace if spec else None)
    skipped: list[Skipped] = []
    if any(is_kubefleet(document.content) for document in objects):
        from fleet_api.kubefleet.convert import convert_input  # here, because most input has no use for it

        converted = convert_input(objects, name=name, default_namespace=namespace)
        objects, skipped, notes = converted.documents, converted.skipped, notes + converted.notes
        if converted.spec and placements:
            raise placements[0].refusal(
                f"the input also has the KubeFleet placement {converted.name}. Keep one of them."
            )
        if converted.spec:
            own_name, spec = converted.name, converted.spec
            namespace = namespace or spec.default_namespace
    prepared = prepare_manifests(objects, default_namespace=namespace, include_generated=include_generated)
    if spec:
        spec = spec.model_copy(update={"default_namespace": namespace})
    return Bundle(own_name, spec, prepared.manifests, skipped + prepared.skipped, notes + prepared.notes)
