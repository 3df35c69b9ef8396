"""`fleethub plan` and `fleethub sync`: `diff` and `apply` for a whole tree."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Annotated, Literal, NamedTuple

import typer

from fleet_api.client import Client
from fleet_api.decrypted import decrypted_of
from fleet_api.errors import ApiError, FleethubError
from fleet_api.models.inputs import UnchangedInput
from fleet_api.models.operations import Diff
from fleet_api.models.placements import ApplyResult
from fleet_api.models.removals import ANY_REMOVAL
from fleet_api.models.repositories import Repository, TreeEntry
from fleet_api.models.trees import Plan, PlannedMembers, PlannedPlacement, SyncedPlacement
from fleet_api.spec.policy import Policy
from fleet_api.wording import some
from fleet_cli.arguments.options import (
    DEFAULT_TIMEOUT,
    Output,
    Timeout,
    WaitFor,
    Yes,
    connect,
    duration_option,
    repository_names,
)
from fleet_cli.commands.apply import problems_of
from fleet_cli.commands.plan_charts import refuse_unfetchable
from fleet_cli.commands.tree_members import members_by_repository, plan_members, refusal, sync_members
from fleet_cli.dependencies import excuse_dependencies
from fleet_cli.terminal import note, print_reply, remark, say
from fleet_cli.unchanged import ReadSummary, find_unchanged, result_of
from fleet_cli.views.declared_members import member_lines, undeclared_lines
from fleet_cli.views.plan import plan_lines, plan_markdown
from fleet_cli.views.removals import ask_if_large, change_lines, may_ask
from fleet_cli.waiting import deadline_after, follow_all
from fleet_runtime.read_log import ReadLog
from fleet_sources.manifests.prepare import Bundle
from fleet_sources.trees.tree import Definition, Tree, find_definitions, find_tree, name_clashes, working_copy
from fleet_sources.trees.tree_files import Root

_Folder = Annotated[str, typer.Argument(metavar="DIR", help="A folder in which each placement.yaml is a placement.")]


class _Read(NamedTuple):
    file: str
    name: str | None
    outcome: Bundle | UnchangedInput | str
    """Or why it cannot be read."""
    definition: Definition
    log: ReadLog


def _read_tree(tree: Tree, unchanged: Mapping[str, UnchangedInput]) -> Iterator[_Read]:
    """`unchanged` has the placements that need not be read, by file."""
    logs = {each.file: ReadLog() for each in tree.definitions}
    names, errors = dict[str, str | None](), dict[str, str]()
    for each in tree.definitions:
        try:
            with logs[each.file].recording():
                names[each.file] = unchanged[each.file].name if each.file in unchanged else each.name()
        except FleethubError as error:
            errors[each.file] = str(error)
    errors |= name_clashes(names)
    for each in tree.definitions:
        try:
            with logs[each.file].recording():
                outcome = errors.get(each.file) or unchanged.get(each.file) or each.read()
        except FleethubError as error:
            outcome = str(error)
        yield _Read(each.file, names.get(each.file), outcome, each, logs[each.file])


def plan(
    folder: _Folder,
    server: Annotated[
        bool, typer.Option("--server", help="Also have each member dry-run the changes on its API server.")
    ] = False,
    repository: Annotated[
        str | None,
        typer.Option(
            "--repo",
            metavar="NAME",
            autocompletion=repository_names,
            help="The repository that follows this tree; by default, the one that shares most with it.",
        ),
    ] = None,
    show_decrypted: Annotated[
        bool, typer.Option("--show-decrypted", help="Show the values outside Secrets that come from SOPS.")
    ] = False,
    timeout: Annotated[float, duration_option("--timeout", help="How long --server waits for the members.")] = 30,
    output: Annotated[
        Literal["table", "json", "yaml", "markdown"],
        typer.Option("--output", "-o", help="markdown suits a pull request."),
    ] = "table",
) -> None:
    """Preview what a tree would create, change or remove, of placements and of members. Nothing is written.

    The exit status is 0 for no differences, 1 for differences, and 2 for an error in any placement.

    Example: fleethub plan fleet/
    Example: fleethub plan . --server -o markdown > comment.md
    """
    with connect() as client:
        root, top = working_copy(folder)
        tree = find_tree(root, top)
        planned, depends_on, definitions = [], {}, {}
        policies, followers = dict[str, Policy](), list[Repository]()
        for read in _read_tree(tree, {}):
            planned.append(_planned(client, read, server, timeout, show_decrypted=show_decrypted))
            policies |= _new_policy(read, planned[-1].diff)
            if planned[-1].action != "Refuse":
                definitions[read.file] = read.definition
            if read.name and isinstance(read.outcome, Bundle) and read.outcome.spec:
                depends_on[read.name] = read.outcome.spec.dependency_names
        excuse_dependencies({each.name: each.diff for each in planned if each.name and each.diff}, depends_on)
        for each in planned:
            # What fails already is no problem of a tree that leaves it unchanged.
            if each.diff and each.diff.changed:
                each.problems = [f"{each.file}: {problem}" for problem in problems_of(each.diff)]
        # Any other folder, such as an export of one placement, need not be the whole of a repository's tree.
        if repository or os.path.exists(f"{root.folder}/.git"):
            followers = [client.repository(repository)] if repository else _followers(client, top, planned, tree)
            for follower in followers:
                refuse_unfetchable(client, follower, planned, definitions)
            removed = _removed(client, root, top, planned, followers)
            # One that was moved out of the repository's path is still under DIR.
            gone = {each.name for each in removed}
            planned = [each for each in planned if each.name not in gone or each.problems] + removed
        members = plan_members(client, tree, top, policies, followers)
    changed = any(each.action in ("Create", "Change", "Remove") for each in planned)
    result = Plan(changed=changed or bool(members and members.changed), placements=planned, members=members)
    if output in ("json", "yaml"):
        print_reply(result, output)
    else:
        say(*(plan_markdown(result) if output == "markdown" else plan_lines(result)))
    if problems := [problem for each in (members, *planned) if each for problem in each.problems]:
        raise FleethubError("\n".join(problems))
    raise typer.Exit(1 if result.changed else 0)


def _planned(
    client: Client, read: _Read, server: bool, timeout: float | None, *, show_decrypted: bool = False
) -> PlannedPlacement:
    """Preview one placement of a tree. Without `timeout`, no member is asked."""
    file, name, bundle, *_ = read
    if isinstance(bundle, UnchangedInput):
        return PlannedPlacement(name=name, file=file, action="Keep")
    if isinstance(bundle, str) or name is None:
        return PlannedPlacement(name=name, file=file, action="Refuse", problems=[str(bundle)])
    try:
        ask = partial(
            client.diff, name, bundle.manifests, bundle.spec, charts=bundle.charts, show_decrypted=show_decrypted
        )
        diff = ask(render_charts=False)
        # Most of a tree stays as it is. Members are asked, and charts rendered for them, only for the rest.
        if diff.changed and timeout is not None and (server or bundle.charts):
            diff = ask(server=server, timeout_seconds=timeout)
    except ApiError as error:
        return PlannedPlacement(name=name, file=file, action="Refuse", problems=[refusal(file, error)])
    _note_left_out(name, diff, bundle, shown=diff.changed and timeout is not None)
    if decrypted_of(bundle.manifests) and diff.groups and timeout is not None and not show_decrypted:
        note(f"{name}: the values that come from SOPS are hidden. To see those outside Secrets: --show-decrypted")
    action = "Create" if diff.generation is None else "Change" if diff.changed else "Keep"
    return PlannedPlacement(name=name, file=file, action=action, diff=diff)


def _new_policy(read: _Read, diff: Diff | None) -> dict[str, Policy]:
    """The placement's policy by its name, if the tree changes a placement that exists."""
    if read.name and isinstance(read.outcome, Bundle) and read.outcome.spec and diff and diff.generation:
        return {read.name: read.outcome.spec.policy} if diff.changed else {}
    return {}


def _note_left_out(
    name: str, reply: Diff | ApplyResult | UnchangedInput, read: Bundle | ReadSummary, *, shown: bool
) -> None:
    reply.skipped, reply.notes = read.skipped + reply.skipped, list(dict.fromkeys(read.notes + reply.notes))
    skipped = [f"Skipped {some(str(each.identity) for each in reply.skipped)}."] if reply.skipped else []
    note(*(f"{name}: {text}" for text in skipped + reply.notes if shown))


def _removed(
    client: Client, root: Root, top: str, planned: list[PlannedPlacement], followers: list[Repository]
) -> list[PlannedPlacement]:
    """As the hub decides it. Only a repository knows which placements were in its tree before."""
    removed = []
    for repository in followers:
        # A placement may have moved out of DIR but not out of the repository's tree, or the reverse.
        same = repository.path == top or not os.path.isdir(f"{root.folder}/{repository.path}")
        names = {each.file: each.name for each in planned} if same else _names(root, repository.path)
        before = {each.file: each.name for each in repository.placements}
        present = {name or before.get(file) for file, name in names.items()}
        if None in present:
            note("Removals are not shown while a file whose placement is unknown cannot be read.")
            continue
        for entry in (each for each in _within(repository, top) if each.name not in present):
            name = str(entry.name)
            try:
                placement = client.placement(name)
            except ApiError as error:
                if error.status != 404:
                    raise
                continue
            if placement.status.repository and placement.status.repository.name == repository.name:
                members = [each.cluster_name for each in client.bindings(name)]
                managed = placement.status.repository
                removed.append(
                    PlannedPlacement(
                        name=name,
                        file=entry.file,
                        action="Remove",
                        members=members,
                        needs_confirmation=managed.holds_removal,
                        needs_admin=managed.needs_admin_to_delete,
                    )
                )
    return removed


def _followers(client: Client, top: str, planned: list[PlannedPlacement], tree: Tree) -> list[Repository]:
    """Sharing a placement is not enough: one that is moving between two git repositories is in both."""
    names, files = {each.name for each in planned}, {each.file for each in planned}
    members = members_by_repository(client, tree)

    def shared(repository: Repository) -> int:
        placements = sum((each.name in names) + (each.file in files) for each in _within(repository, top))
        return placements + members[repository.name]

    sharing = list(filter(shared, (client.repository(each.name) for each in client.repositories())))
    return [each for each in sharing if each.url == max(sharing, key=shared).url]


def _within(repository: Repository, top: str) -> list[TreeEntry]:
    known = (each for each in repository.placements if each.name and each.file)
    return [each for each in known if top == "." or str(each.file).startswith(f"{top}/")]


def _names(root: Root, path: str) -> dict[str, str | None]:
    """By file. None if it cannot be read, or the tree is empty."""
    names = dict[str, str | None]()
    with contextlib.suppress(FleethubError):
        for each in find_definitions(root, path):
            names[each.file] = None
            with contextlib.suppress(FleethubError):
                names[each.file] = each.name()
    return names or {path: None}


def sync(
    folder: _Folder,
    yes: Yes = False,
    wait: WaitFor = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    output: Output = "table",
) -> None:
    """Apply a tree's members and placements, from a working copy. One that is refused does not hold the others.

    It deletes nothing. To have a placement that leaves the tree noticed, let the hub follow it: fleethub repo add.

    Example: fleethub sync fleet/ --wait available
    """
    root, top = working_copy(folder)
    files = find_tree(root, top)
    with connect() as client:
        members = plan_members(client, files, top, {})
        # A change to the members can change what the hub has to say of any placement.
        unchanged = {} if members and members.changed else _unchanged(client, files, bool(wait) or output != "table")
        tree, deadline = list(_read_tree(files, unchanged)), deadline_after(timeout)
        problems = _sync_members(client, files, top, tree, members, yes, output) if members else []
        previews = [_planned(client, each, False, None).diff for each in tree] if may_ask(yes) else [None] * len(tree)
        confirmed = ask_if_large(each.removal for each in previews if each)
        synced: list[SyncedPlacement] = []
        try:
            for each, diff in zip(tree, previews, strict=True):
                confirm = confirmed.get(each.name or "", yes)
                synced.append(_apply(client, each, diff.generation if diff else None, confirm, output))
        finally:
            _end_sync(client, synced, complete=len(synced) == len(tree) and not any(each.error for each in synced))
    problems += [each.error for each in synced if each.error]
    if wait:
        problems += follow_all((each.result for each in synced if each.result), wait, deadline, output)
    if output != "table":
        print_reply(synced, output)
    if problems:
        raise FleethubError("\n".join(problems))


def _end_sync(client: Client, synced: list[SyncedPlacement], *, complete: bool) -> None:
    """Lets the changes that remove objects roll out, now that the hub knows which placements those may move to."""
    for each in synced:
        if each.name and each.result and each.result.awaits_sync:
            client.end_sync(each.name, complete=complete)
            if not complete:
                note(f"{each.name}: not every placement was applied, so its removal may need fleethub confirm.")


def _unchanged(client: Client, files: Tree, with_status: bool) -> dict[str, UnchangedInput]:
    """By file."""
    keys = {each.key: each.file for each in files.definitions}
    found = find_unchanged(client, keys, [files.root.folder], with_status=with_status)
    return {file: found[key] for key, file in keys.items() if key in found}


def _sync_members(
    client: Client, files: Tree, top: str, tree: list[_Read], planned: PlannedMembers, yes: bool, output: str
) -> list[str]:
    """Declares the tree's members, before its placements. Returns the problems."""
    policies: dict[str, Policy] = {}
    if planned.changed:
        for read in tree:
            policies |= _new_policy(read, _planned(client, read, False, None).diff)
    if policies:
        planned = plan_members(client, files, top, policies) or planned
    agreed = ask_if_large(each.removal for each in planned.effects) if may_ask(yes) else {}
    synced = sync_members(client, files, planned, policies, [ANY_REMOVAL] if yes else list(agreed.values()))
    remark(output, *member_lines(synced, done=True), *undeclared_lines(synced.undeclared))
    return synced.problems


def _apply(client: Client, read: _Read, generation: int | None, confirm: str | bool, output: str) -> SyncedPlacement:
    file, name, outcome, definition, log = read
    if isinstance(outcome, str) or name is None:
        return SyncedPlacement(name=name, file=file, error=str(outcome))
    if isinstance(outcome, UnchangedInput):
        _note_left_out(name, outcome, ReadSummary.of(outcome), shown=True)
        result, done = result_of(outcome), f"unchanged: revision {outcome.revision}"
    else:
        record = ReadSummary(skipped=outcome.skipped, notes=outcome.notes).record(definition.key, log)
        placement = name, outcome.manifests, outcome.spec
        try:
            result = client.apply(
                *placement,
                charts=outcome.charts,
                if_generation=generation,
                confirm=confirm,
                record=record,
                more_follows=True,
            )
        except ApiError as error:
            return SyncedPlacement(name=name, file=file, error=refusal(file, error))
        _note_left_out(name, result, outcome, shown=True)
        done = f"{result.result.lower()}: revision {result.status.revision}"
    remark(output, f"{name} {done}.", *(change_lines(name, result, yes=confirm is True) if result else ()))
    return SyncedPlacement(name=name, file=file, result=result)
