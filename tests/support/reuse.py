"""What each in-process hub would otherwise work out again. That took longer than most tests' own work."""

from sqlalchemy import event
from sqlalchemy.util import LRUCache

_included = {}


class _CompiledSql(LRUCache):
    """SQLAlchemy's keys start with the engine's own dialect object, which would keep two engines from sharing."""

    def get(self, key, default=None):
        return super().get((key[0].name, *key[1:]), default)

    def __setitem__(self, key, value):
        super().__setitem__((key[0].name, *key[1:]), value)


_compiled = _CompiledSql(2000)


def speed_up(engine):
    engine.update_execution_options(compiled_cache=_compiled)
    if engine.dialect.name == "sqlite":
        event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous=OFF"))


def share_routes(app):
    """FastAPI analyses a router's parameters for each app that includes it. Ours find their app through the request."""
    for index, route in enumerate(app.router.routes):
        if router := getattr(route, "original_router", None):
            app.router.routes[index] = _included.setdefault(id(router), route)
