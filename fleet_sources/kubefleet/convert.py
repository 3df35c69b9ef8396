"""KubeFleet files as fleethub takes them: to print as Placements, or to apply."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fleet_api.base import Manifest
from fleet_api.errors import InputError
from fleet_api.identity import version_of
from fleet_api.models.placements import Skipped
from fleet_api.spec.placement import PlacementSpec
from fleet_sources.kubefleet.inventory import InputObject, take_inventory, unwrapped
from fleet_sources.kubefleet.overrides import OVERRIDE_KINDS
from fleet_sources.kubefleet.placement import ConvertedPlacement, convert_placement
from fleet_sources.kubefleet.strategy import BUDGET_KIND, RUN_KINDS, STRATEGY_KINDS
from fleet_sources.manifests.documents import Document, flatten
from fleet_sources.manifests.prepare import is_placement, placement_document, read_placement

_PLACEMENT_KINDS = ("ClusterResourcePlacement", "ResourcePlacement")
_PARTS = (*OVERRIDE_KINDS, *STRATEGY_KINDS, BUDGET_KIND)
_INSTEAD = {
    **dict.fromkeys(RUN_KINDS, "each new revision starts its own rollout, which fleethub pause holds"),
    **dict.fromkeys(("ClusterApprovalRequest", "ApprovalRequest"), "approve a stage with fleethub approve"),
    "ClusterResourcePlacementEviction": "move placements off a member with fleethub member drain",
    "MemberCluster": "register a member with fleethub member add",
}


@dataclass(frozen=True)
class ConvertedInput:
    """KubeFleet's input in fleethub's terms. `name` and `spec` are None if it has only envelopes, and no placement."""

    name: str | None
    spec: PlacementSpec | None
    documents: list[Document]
    skipped: list[Skipped]
    notes: list[str]


def convert(
    documents: Sequence[Document], *, name: str | None = None, default_namespace: str | None = None
) -> tuple[list[Manifest], list[str]]:
    """A Placement for each KubeFleet placement, and notes. `name` chooses one of several, or renames the only one."""
    documents = [document for document in flatten(documents) if not is_placement(document)]
    inventory = take_inventory(documents, default_namespace)
    placements = _placements(inventory)
    if not placements:
        raise _no_placement(inventory)
    if name:
        placement = _chosen(placements, name)[1]
        placements = {_checked(name, placement): placement}
    printed, notes = [], _unconverted(inventory)
    for own_name, placement in placements.items():
        converted = _converted(placement, documents, default_namespace)
        printed.append(placement_document(own_name, converted.written))
        notes += converted.notes
        if converted.left_out or not converted.documents:
            notes.append(_which_files(own_name, converted))
    return printed, notes


def convert_input(documents: Sequence[Document], *, name: str | None, default_namespace: str | None) -> ConvertedInput:
    """What to apply so as to do what KubeFleet would with these files."""
    inventory = take_inventory(documents, default_namespace)
    placements = _placements(inventory)
    if not placements:
        if any(item.is_config for item in inventory):
            raise _no_placement(inventory)
        return ConvertedInput(None, None, unwrapped(inventory), [], [])
    own_name, placement = _chosen(placements, name)
    converted = _converted(placement, documents, default_namespace)
    if not converted.documents:
        raise placement.document.refusal(
            f"{placement} selects {_listed(converted.selectors)}, and the input has no such object. Add the manifests "
            "with -f, and -n if they name no namespace. fleethub convert prints the Placement alone."
        )
    skipped = [_skipped(item, placement) for item in converted.left_out]
    notes = converted.notes + _unconverted(inventory)
    notes += [
        f"{other} is not applied; give its name to apply it." for other in placements.values() if other != placement
    ]
    return ConvertedInput(own_name, converted.spec, converted.documents, skipped, notes)


def _converted(
    placement: InputObject, documents: Sequence[Document], default_namespace: str | None
) -> ConvertedPlacement:
    # Beside a ResourcePlacement, an object that names no namespace is in the placement's.
    return convert_placement(placement, take_inventory(documents, default_namespace or placement.identity.namespace))


def _placements(inventory: Sequence[InputObject]) -> dict[str, InputObject]:
    """Returns the placements by their new names. Names are global here, so those that clash get their namespace."""
    found = [item for item in inventory if item.is_config and item.identity.kind in _PLACEMENT_KINDS]
    uses = Counter(item.identity.name for item in found)
    named: dict[str, InputObject] = {}
    for item in found:
        _, _, namespace, name = item.identity
        name = _checked(f"{namespace}.{name}" if namespace and uses[name] > 1 else name, item)
        if named.setdefault(name, item) is not item:
            raise item.document.refusal(f"{item} and {named[name]} would both be named {name}. Rename one.")
    return named


def _checked(name: str, placement: InputObject) -> str:
    read_placement(Document(placement_document(name, {}), placement.document.source, placement.document.line))
    return name


def _chosen(placements: dict[str, InputObject], name: str | None) -> tuple[str, InputObject]:
    if len(placements) == 1:
        return next(iter(placements.items()))
    if name in placements:
        return name, placements[name]
    raise InputError(f"The input has {len(placements)} KubeFleet placements. Name one: {_listed(list(placements))}.")


def _no_placement(inventory: Sequence[InputObject]) -> InputError:
    needed = "ClusterResourcePlacement or ResourcePlacement"
    for item in inventory:
        if item.is_config and item.identity.kind in _PARTS:
            return item.document.refusal(f"{item} becomes part of a Placement. Add the {needed} that it is for.")
    return InputError(" ".join([f"The input has no {needed}.", *_unconverted(inventory)[:3]]))


def _unconverted(inventory: Sequence[InputObject]) -> list[str]:
    notes = []
    homes = {item.identity.namespace for item in inventory if item.identity.kind in _PLACEMENT_KINDS}
    for item in inventory:
        kind = item.identity.kind
        if item.is_config and kind not in (*_PLACEMENT_KINDS, *_PARTS):
            notes.append(f"{item} is not converted: {_INSTEAD.get(kind, 'fleethub has nothing like it')}.")
        elif kind in (*STRATEGY_KINDS, BUDGET_KIND) and item.identity.namespace not in homes:
            notes.append(f"{item} is not converted: the input has no placement in its scope.")
    return notes


def _which_files(name: str, converted: ConvertedPlacement) -> str:
    advice = f"Placement {name} places every manifest that is applied with it. Give it {_listed(converted.selectors)}"
    return advice + (f"; KubeFleet would leave out {_listed(converted.left_out)}." if converted.left_out else ".")


def _skipped(item: InputObject, placement: InputObject) -> Skipped:
    hint = (
        "; it names no namespace, which -n would give it"
        if item.identity.namespace and not item.names_namespace
        else ""
    )
    version = version_of(item.document.content)
    return Skipped(**item.identity._asdict(), version=version, why=f"{placement} does not select it{hint}")


def _listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items[:10])) + (f" and {len(items) - 10} more" if len(items) > 10 else "")
