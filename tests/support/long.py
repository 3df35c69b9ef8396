"""The tests marked `long` are left out of `make test`, which then fits its 20 minutes. `make test-long` runs them.

`long("postgresql")` marks only the PostgreSQL run of a test that also runs on SQLite.
"""


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests that are marked long")
    parser.addoption("--only-long", action="store_true", help="run only the tests that are marked long")


def pytest_collection_modifyitems(config, items):
    if not config.option.long:
        config.hook.pytest_deselected(items=[item for item in items if _is_long(item) != config.option.only_long])
        items[:] = [item for item in items if _is_long(item) == config.option.only_long]


def _is_long(item):
    database = item.callspec.params.get("database_url") if hasattr(item, "callspec") else None
    return any(not marker.args or database in marker.args for marker in item.iter_markers("long"))
