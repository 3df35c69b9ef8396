"""Adding, pausing and removing repositories, and asking for a sync."""

from __future__ import annotations

import posixpath
import re
from urllib.parse import unquote, urlsplit

from sqlalchemy import delete, select, update

from fleet_api.errors import InputError
from fleet_api.models.repositories import Credentials, RepositoryRequest, RepositorySummary
from fleet_api.wording import count
from fleet_sources.git.addresses import NOT_A_REF
from hub.errors import ConflictError
from hub.features.repositories import runs
from hub.features.repositories.commit_statuses.git_servers import Project, token_of
from hub.features.repositories.views import repository_summary
from hub.principal import Principal
from hub.store import blobs, claims
from hub.store.members import lock_members
from hub.store.queue import JobKey
from hub.store.repositories import entries_of, find_repository, repository_or_none
from hub.store.rows import Values
from hub.store.schema import MemberRow, PlacementRow, RepositoryRow, SyncedCommitRow, TreeEntryRow
from hub.store.transaction import Txn

_SSH = re.compile(r"ssh://(?:\w[-\w.]*@)?[\w\[][^/@]*/.+|(?:\w[-\w.]*@)?\w[-\w.]*:(?!//|:).+")
_HTTP = re.compile(r"(https?://)(?:([^/]*)@)?([^/@?#\s]+(?:/[^?#]*)?)")
_OTHER = re.compile(r"/.*|file:///.+|git://\w[^/@]*/.+")


def add_repository(
    txn: Txn, principal: Principal, request: RepositoryRequest, *, replace: bool, console_url: str | None = None
) -> RepositorySummary:
    url, credentials = _checked_address(request.url.strip(), request.credentials)
    if request.ref and NOT_A_REF.search(request.ref):
        raise InputError(f"{request.ref[:100]!r} is not a branch, a tag or a commit id.")
    path = posixpath.normpath(request.path.strip("/"))
    if path.split("/")[0] == "..":
        raise InputError("The path leads out of the repository. Give a folder within it, such as clusters/prod.")
    if request.commit_status not in ("Auto", "Off") and not (Project.of(url) and token_of(credentials)):
        raise InputError(
            "To post commit statuses, the hub needs an address such as https://HOST/OWNER/NAME, and a token: "
            "--commit-status-token-file (commitStatusToken)."
        )
    old = repository_or_none(txn, request.name, lock=True)
    if old and not replace:
        raise ConflictError(f"There is a repository named {old.name}. To set it up anew, add --replace (replace=true).")
    columns: Values = {
        RepositoryRow.name: request.name,
        RepositoryRow.created_at: old.created_at if old else txn.now,
        RepositoryRow.url: url,
        RepositoryRow.ref: request.ref,
        RepositoryRow.path: path,
        RepositoryRow.interval_seconds: request.interval_seconds,
        RepositoryRow.scope: request.scope,
        RepositoryRow.allow_members: request.allow_members,
        RepositoryRow.credentials: blobs.put_value(txn, credentials.to_json()),
        RepositoryRow.commit_status: request.commit_status,
        RepositoryRow.commit_status_error: None,
        RepositoryRow.console_url: console_url,
        RepositoryRow.run: None,
        RepositoryRow.shared_sync: None,
        RepositoryRow.complete: False,
        RepositoryRow.error: None,
        RepositoryRow.failing_since: None,
    }
    row = txn.change(RepositoryRow, old.id, columns) if old else txn.add(RepositoryRow, columns)
    if old and old.allow_members and not row.allow_members:
        _release_members(txn, row)
    if old and old.url != url:
        txn.execute(delete(SyncedCommitRow).where(SyncedCommitRow.repository_id == row.id))
    # With another key or other limits, the same files can come out differently.
    read_again = {TreeEntryRow.submitted: "", TreeEntryRow.retry: True}
    txn.execute(update(TreeEntryRow).where(TreeEntryRow.repository_id == row.id).values(read_again))
    _start_over(txn, row)
    message = f"{row.name} follows {row.ref or 'HEAD'} of {url}."
    txn.log("RepositoryChanged" if old else "RepositoryAdded", message, actor=principal.name)
    return repository_summary(txn, row)


def _checked_address(url: str, credentials: Credentials) -> tuple[str, Credentials]:
    """Checks an address, and moves its password to the credentials, since anyone may read it. No error quotes it."""
    if credentials.sops_age_key and "AGE-SECRET-KEY-" not in credentials.sops_age_key:
        raise InputError("The age key has no line that starts with AGE-SECRET-KEY-. Give the file from age-keygen.")
    if credentials.ssh_key and "PRIVATE KEY-----" not in credentials.ssh_key:
        raise InputError("The SSH key is not a private key. Give the file without .pub.")
    if (http := _HTTP.fullmatch(url)) and _splits(url):
        if http[2]:
            username, colon, password = map(unquote, http[2].partition(":"))
            if not (username + password).isprintable():
                raise InputError("The user name or password in the address has a control character.")
            # A token alone is sent as the user name.
            password = credentials.password or (password if colon else "x-oauth-basic")
            credentials = credentials.model_copy(update={"username": username, "password": password})
        return http[1] + http[3], credentials
    if credentials.password:
        raise InputError("A password needs an address such as https://HOST/PATH.")
    if _SSH.fullmatch(url):
        if not (credentials.ssh_key and credentials.known_hosts):
            raise InputError("An SSH address needs --ssh-key-file and --known-hosts-file (sshKey and knownHosts).")
    elif not _OTHER.fullmatch(url):
        raise InputError(
            "The address must look like https://HOST/PATH, ssh://USER@HOST/PATH or USER@HOST:PATH, or be an absolute "
            "path on the hub's workers."
        )
    return url, credentials


def _splits(url: str) -> bool:
    try:
        return bool(urlsplit(url).hostname)
    except ValueError:
        return False


def request_sync(txn: Txn, name: str) -> RepositorySummary:
    row = find_repository(txn, name, lock=True)
    if row.paused:
        raise ConflictError(f"The repository {name} is paused. To go on: fleethub repo resume {name}")
    txn.enqueue("repository", [row.id])
    row = txn.change(RepositoryRow, row.id, {RepositoryRow.syncs_requested: row.syncs_requested + 1})
    return repository_summary(txn, row)


def set_paused(txn: Txn, principal: Principal, name: str, *, paused: bool) -> RepositorySummary:
    row = find_repository(txn, name, lock=True)
    if row.paused != paused:
        columns: Values = {RepositoryRow.paused: paused, RepositoryRow.run: None, RepositoryRow.shared_sync: None}
        if row.allow_members and not paused:
            # The commit is read again, since its members may have been changed by hand meanwhile.
            columns = {**columns, RepositoryRow.complete: False}
        row = txn.change(RepositoryRow, row.id, columns)
        _start_over(txn, row)
        verb = "Paused" if paused else "Resumed"
        txn.log(f"Repository{verb}", f"{verb} following {name}.", actor=principal.name)
    return repository_summary(txn, row)


def remove_repository(txn: Txn, principal: Principal, name: str) -> None:
    row = find_repository(txn, name, lock=True)
    managed = PlacementRow.query().where(PlacementRow.repository == name).order_by(PlacementRow.id)
    placements = txn.rows(managed.with_for_update(key_share=True))
    is_whole = row.complete and not any(entry.error for entry in entries_of(txn, row))
    for placement in placements:
        columns: Values = {PlacementRow.repository: None, PlacementRow.synced: None}
        is_rolled_out = placement.observed_generation == placement.generation and placement.rollout.state == "Complete"
        if not (is_whole or is_rolled_out):
            columns = {**columns, PlacementRow.cut_short_at_revision: placement.revision}
        txn.update(PlacementRow, {placement.id: columns})
    # The rest of their commit will never come, so their time is up.
    waiting = [each.id for each in placements if each.awaits_change_until is not None]
    txn.update_guarded(PlacementRow, {id: {PlacementRow.awaits_change_until: txn.now} for id in waiting})
    txn.enqueue("placement", waiting)
    _release_members(txn, row)
    _start_over(txn, row)
    txn.execute(delete(RepositoryRow).where(RepositoryRow.id == row.id))
    message = f"{name} is no longer followed, and leaves {count(len(placements), 'placement')} in place."
    txn.log("RepositoryRemoved", message, actor=principal.name)


def _release_members(txn: Txn, repository: RepositoryRow) -> None:
    """Its members stay as they are, and can be changed directly again."""
    ids = txn.scalars(select(MemberRow.id).where(MemberRow.repository == repository.name))
    txn.update(MemberRow, {row.id: {MemberRow.repository: None} for row in lock_members(txn, ids)})


def _start_over(txn: Txn, repository: RepositoryRow) -> None:
    """Queues a new sync. One that is under way writes nothing more, and its programs are stopped."""
    claims.revoke(txn, JobKey("repository", repository.id))
    runs.drop_parts(txn, repository.id)
    txn.enqueue("repository", [repository.id])
