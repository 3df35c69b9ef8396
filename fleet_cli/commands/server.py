"""The commands that run on the hub's side: serve, worker, db and keys."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleet_api.errors import FleethubError
from fleet_cli.terminal import say
from hub.jobs.queues import QUEUES, read_queues

if TYPE_CHECKING:
    from hub.settings import Settings

db_app = typer.Typer(help="Upgrade, back up and restore the database.\n\nExample: fleethub db upgrade")
keys_app = typer.Typer(help="Generate and rotate encryption keys.\n\nExample: fleethub keys generate")
_PAUSED = "Delivery is paused. With the hub running, see fleethub delivery status, then run fleethub delivery resume."
_DataDir = Annotated[
    Path | None,
    typer.Option(
        "--data-dir",
        file_okay=False,
        show_default="~/.local/share/fleethub/hub",
        help="The folder for the SQLite database, its key and the first admin token.",
    ),
]


def _settings(data_dir: Path | None) -> "Settings":
    from fleet_runtime.logs import configure_logging
    from hub.settings import load_settings

    settings = load_settings(data_dir=data_dir)
    configure_logging(settings.log_level, settings.log_format)
    return settings


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on; :: for all, IPv4 and IPv6.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8080,
    data_dir: _DataDir = None,
) -> None:
    """Run the hub: its API and console and, unless FLEETHUB_REDIS_URL is set, its worker.

    Example: fleethub serve --data-dir ./hub-data --port 8080
    """
    from hub.server.serve import serve

    serve(_settings(data_dir), host, port)


def worker(
    concurrency: Annotated[
        int, typer.Option(min=1, max=16, help="How many placement and member tasks run at once.")
    ] = 2,
    queues: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help=f"Take only these queues, separated by commas: {', '.join(QUEUES)}."),
    ] = None,
    metrics_port: Annotated[int | None, typer.Option(min=1, max=65535, help="Serve /metrics on this port.")] = None,
    metrics_host: Annotated[str, typer.Option(help="The address for --metrics-port; :: for all.")] = "127.0.0.1",
    data_dir: _DataDir = None,
) -> None:
    """Run a Celery worker and the sweep, for a hub with Redis. Run as many as you need.

    Example: FLEETHUB_REDIS_URL=redis://127.0.0.1:6379/0 fleethub worker
    Example: fleethub worker --queues charts,repositories
    """
    from hub.server.work import work

    taken = read_queues(queues or QUEUES)
    settings = _settings(data_dir)
    if not settings.redis_url:
        raise FleethubError("A worker needs FLEETHUB_REDIS_URL. Without Redis, fleethub serve runs the tasks itself.")
    work(settings, concurrency, taken, (metrics_host, metrics_port) if metrics_port else None)


@db_app.command()
def upgrade(data_dir: _DataDir = None) -> None:
    """Create the schema, or bring it up to this version's.

    Example: fleethub db upgrade
    """
    from hub.server.opening import configured_keyring, engine_of
    from hub.store import migrate

    settings = _settings(data_dir)
    engine = engine_of(settings)
    upgraded = migrate.upgrade(engine, configured_keyring(settings, engine))
    print("The database was upgraded." if upgraded else "The database is up to date.")


@db_app.command()
def backup(
    file: Annotated[str, typer.Argument(metavar="FILE", help="Where to write it, or - for standard output.")],
    data_dir: _DataDir = None,
) -> None:
    """Write one consistent copy of the database, while the hub runs. Manifests stay encrypted, and no key is copied.

    Example: fleethub db backup hub.backup
    """
    from hub.server.maintenance import back_up

    back_up(_settings(data_dir), file)
    if file != "-":
        say(f"Wrote {file}. Restoring it takes the encryption key, which is not in it.")


@db_app.command()
def restore(
    file: Annotated[str, typer.Argument(metavar="FILE", help="The backup, or - for standard input.")],
    replace: Annotated[bool, typer.Option("--replace", help="Discard what the hub holds now.")] = False,
    data_dir: _DataDir = None,
) -> None:
    """Load a backup, with delivery paused: no member changes until you resume it.

    Example: fleethub db restore hub.backup
    """
    from hub.server.maintenance import restore

    restored = restore(_settings(data_dir), file, replace=replace)
    say(restored, _PAUSED)


@db_app.command()
def announce_restore(data_dir: _DataDir = None) -> None:
    """Pause delivery after restoring the database by other means, such as pg_restore. Run it before the hub starts.

    Example: fleethub db announce-restore
    """
    from hub.server.maintenance import announce_restore

    announce_restore(_settings(data_dir))
    say(_PAUSED)


@keys_app.command()
def rotate(data_dir: _DataDir = None) -> None:
    """Encrypt everything anew with the first key, while the hub runs. Every hub and worker must have that key already.

    Example: FLEETHUB_ENCRYPTION_KEYS=$NEW_KEY,$OLD_KEY fleethub keys rotate
    """
    from hub.server.maintenance import rotate_keys

    say(rotate_keys(_settings(data_dir)))


@keys_app.command()
def generate() -> None:
    """Print a new key for FLEETHUB_ENCRYPTION_KEYS.

    Example: export FLEETHUB_ENCRYPTION_KEYS=$(fleethub keys generate)
    """
    from hub.store.keyring import new_key

    print(new_key())
