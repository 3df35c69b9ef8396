import contextlib
from types import SimpleNamespace

import pytest

from fleet_api.models.access import GrantRequest
from hub.api.app import create_api
from hub.console.app import mount_console
from hub.console.session import SESSION, read_cookie
from hub.settings import Settings
from hub.store.members import lease_term
from tests.hub.console.conftest import Visitor
from tests.support.hub import Hub
from tests.support.oidc import Provider


class SharedHub(Hub):
    def __init__(self, database_url, provider, **settings):
        def make_app(database):
            app = create_api(database, Settings(**provider.settings, access_contact="#platform", **settings))
            mount_console(app)
            return app

        super().__init__(database_url, make_app=make_app)
        self.provider = provider
        lease_term.seconds = 3600

    def grant(self, name, role="deployer", claims=None, *, private=False, issuer=None, **scope):
        job = {"issuer": issuer, "audience": "fleethub-ci"} if issuer else {}
        claims = claims or [f"groups={name}"]
        self.client.add_grant(GrantRequest(name=name, role=role, claims=claims, scope=scope, private=private, **job))

    def begin(self, name, **query):
        """A browser that has been to the provider, and the address that it is sent back to."""
        visitor = Visitor(self)
        return visitor, self.provider.authorize(visitor.get("/sign-in/sso", params=query).headers["location"], name)

    def person(self, name, *groups, **claims):
        """Signed in to the console. `.api` is a client with the same session."""
        self.provider.add_person(name, groups=list(groups), **claims)
        visitor, back = self.begin(name)
        reply = visitor.get(back)
        assert reply.status_code == 303, reply.text
        request = SimpleNamespace(cookies=visitor.cookies, state=SimpleNamespace(database=self.database))
        visitor.token = read_cookie(request, SESSION)
        visitor.api = self.client_for(visitor.token)
        return visitor


@pytest.fixture(scope="session")
def provider():
    provider = Provider()
    yield provider
    provider.stop()


@pytest.fixture
def open_hub(tmp_path, provider):
    with contextlib.ExitStack() as hubs:
        yield lambda url=f"sqlite:///{tmp_path / 'hub.db'}", **settings: hubs.enter_context(
            SharedHub(url, provider, **settings)
        )


@pytest.fixture
def hub(open_hub):
    return open_hub()
