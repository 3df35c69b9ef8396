"""What `apply` and `diff` both take: where the manifests come from, and which members they go to."""

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, NamedTuple

import typer

from fleet_api.base import NAME_PATTERN, Manifest
from fleet_api.manifests.bundle import assemble
from fleet_api.manifests.documents import Document
from fleet_api.manifests.paths import read_paths
from fleet_api.models.placements import Skipped
from fleet_api.spec.placement import PlacementSpec
from hub.cli.options import Recursive, comma_separated, label_selector, member_names, placement_names
from hub.cli.targeting import retarget
from hub.cli.terminal import note

_SKIPPED_SHOWN = 20
_LOOKS_LIKE_A_PATH = re.compile(r"/|\.(ya?ml|json)$", re.I)


def _option(*names: str, metavar: str, help: str, **more: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, **more)


class Submission(NamedTuple):
    name: str
    spec: PlacementSpec
    manifests: list[Manifest]
    skipped: list[Skipped]
    notes: list[str]


@dataclass(frozen=True)
class Inputs:
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME", autocompletion=placement_names, help="The placement; by default, the Placement's name."
        ),
    ] = None
    files: Annotated[
        list[str] | None, _option("--filename", "-f", metavar="PATH", help="A file, a folder, or - for stdin.")
    ] = None
    recursive: Recursive = False
    kustomize: Annotated[
        list[str] | None, _option("--kustomize", "-k", metavar="DIR", help="A kustomization to build.")
    ] = None
    helm: Annotated[str | None, _option("--helm", metavar="CHART", help="A chart to render, as release NAME.")] = None
    values: Annotated[list[str] | None, _option("--values", metavar="FILE", help="A values file for --helm.")] = None
    sets: Annotated[list[str] | None, _option("--set", metavar="KEY=VALUE", help="A value for --helm.")] = None
    version: Annotated[str | None, _option("--version", metavar="VERSION", help="The version of the chart.")] = None
    from_cluster: Annotated[
        str | None, _option("--from-cluster", metavar="NAMESPACE", help="Capture what runs in a cluster's namespace.")
    ] = None
    kubeconfig: Annotated[str | None, _option("--kubeconfig", metavar="FILE", help="For --from-cluster.")] = None
    context: Annotated[str | None, _option("--context", metavar="CONTEXT", help="For --from-cluster.")] = None
    namespace: Annotated[
        str | None, _option("--namespace", "-n", metavar="NAMESPACE", help="For the objects that name none.")
    ] = None
    include_generated: Annotated[
        bool, typer.Option("--include-generated", help="Also place objects that controllers make, such as Pods.")
    ] = False
    selectors: Annotated[
        list[str] | None,
        _option("--selector", "-l", metavar="SELECTOR", help="Only members with these labels, such as env=prod."),
    ] = None
    members: Annotated[
        list[str] | None,
        _option("--member", metavar="MEMBER", help="Exactly these members.", autocompletion=member_names),
    ] = None
    pick: Annotated[int | None, _option("--pick", metavar="N", help="The best N of the eligible members.", min=1)] = (
        None
    )

    def read(self) -> Submission:
        """Read and check everything here, so that bad input never reaches the hub."""
        name, paths = self._name_and_paths()
        self._check_usage(paths)
        selector = label_selector(self.selectors) if self.selectors else None
        documents = read_paths(paths, recursive=self.recursive) if paths else []
        generated, notes = self._generate(name, documents)
        bundle = assemble(
            [*documents, *generated],
            name=name,
            default_namespace=self.namespace,
            include_generated=self.include_generated,
        )
        name = name or bundle.name
        if name is None:
            raise typer.BadParameter("give the placement a name, or put a Placement among the files", param_hint="NAME")
        spec, overridden = retarget(bundle.spec, selector, comma_separated(self.members), self.pick)
        return Submission(name, spec, bundle.manifests, bundle.skipped, [*notes, *bundle.notes, *overridden])

    def _name_and_paths(self) -> tuple[str | None, list[str]]:
        """The shell makes `-f a.yaml b.yaml` of `-f *.yaml`. The second file must not be taken for the name."""
        words = list(self.words or [])
        name = next((word for word in words if not _LOOKS_LIKE_A_PATH.search(word)), None)
        if name is not None:
            words.remove(name)
            if len(name) > 253 or not re.fullmatch(NAME_PATTERN, name):
                rule = "lower-case letters, digits, '-' and '.', and starts and ends with a letter or digit"
                raise typer.BadParameter(f"{name[:100]!r} is not a name, which has {rule}", param_hint="NAME")
        if words and not self.files:
            raise typer.BadParameter(f"{words[0]!r} is unexpected; to read it as a path, put -f before it")
        return name, [*(self.files or []), *words]

    def _check_usage(self, paths: Sequence[str]) -> None:
        if not (paths or self.kustomize or self.helm or self.from_cluster):
            raise typer.BadParameter("say what to place, with -f, -k, --helm or --from-cluster")
        if self.from_cluster and self.from_cluster.startswith("-"):
            raise typer.BadParameter("it takes the namespace, as in --from-cluster shop", param_hint="--from-cluster")
        if not self.helm and (self.values or self.sets or self.version):
            raise typer.BadParameter("--values, --set and --version need --helm")
        if not self.from_cluster and (self.kubeconfig or self.context):
            raise typer.BadParameter("--kubeconfig and --context need --from-cluster; to choose members, use --member")
        if self.members and (self.selectors or self.pick):
            raise typer.BadParameter("--member names the members, so it cannot go with --selector or --pick")

    def _generate(self, name: str | None, files: Sequence[Document]) -> tuple[list[Document], list[str]]:
        if not (self.kustomize or self.helm or self.from_cluster):
            return [], []
        from hub.cli import sources

        documents = [document for folder in self.kustomize or () for document in sources.from_kustomize(folder)]
        results = []
        if self.helm:
            own_name, own_namespace = _name_and_namespace_of_placement([*files, *documents])
            if not (release := name or own_name):
                raise typer.BadParameter("--helm needs it, since it is also the release's name", param_hint="NAME")
            chart = sources.from_helm(
                self.helm,
                release=release,
                namespace=self.namespace or own_namespace,
                values=self.values or (),
                sets=self.sets or (),
                version=self.version,
            )
            results.append(chart)
        if self.from_cluster:
            results.append(sources.from_cluster(self.from_cluster, kubeconfig=self.kubeconfig, context=self.context))
        documents += [document for found, _ in results for document in found]
        return documents, [text for _, notes in results for text in notes]


def _name_and_namespace_of_placement(documents: Sequence[Document]) -> tuple[str | None, str | None]:
    """A chart writes both into its objects, so they are needed before the input is assembled."""
    name = namespace = None
    for document in documents:
        match document.content:
            case {"apiVersion": "fleethub/v1", "metadata": {"name": str(found)}}:
                name = found
        match document.content:
            case {"apiVersion": "fleethub/v1", "spec": {"defaultNamespace": str(found)}}:
                namespace = found
    return name, namespace


def takes_inputs(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of Inputs in place of the command's first parameter."""

    @functools.wraps(command)
    def with_inputs(**given: Any) -> None:
        command(Inputs(**{field.name: given.pop(field.name) for field in fields(Inputs)}), **given)

    _, *own = inspect.signature(command, eval_str=True).parameters.values()
    parameters = [*inspect.signature(Inputs).parameters.values(), *own]
    with_inputs.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_inputs.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_inputs


def report_left_out(skipped: Sequence[Skipped], notes: Sequence[str]) -> None:
    note(*(f"Skipped {each.identity}: {each.why}" for each in skipped[:_SKIPPED_SHOWN]))
    if len(skipped) > _SKIPPED_SHOWN:
        note(f"Skipped {len(skipped) - _SKIPPED_SHOWN:,} more; -o json lists them all.")
    note(*(f"Note: {text}" for text in notes))


def with_own_findings(submission: Submission, skipped: Sequence[Skipped], notes: Sequence[str]) -> dict[str, Any]:
    """The hub never saw what was left out here, so its reply is completed with it."""
    return {"skipped": [*submission.skipped, *skipped], "notes": list(dict.fromkeys([*submission.notes, *notes]))}
