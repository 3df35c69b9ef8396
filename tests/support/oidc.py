"""An OpenID provider on loopback: oidc-provider-mock, which is built on Authlib's server and asks for no password."""

import threading
import time
import warnings

import flask
import httpx
import werkzeug.serving
from joserfc import jwt
from joserfc.jwk import RSAKey

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import oidc_provider_mock
    from authlib import jose


class Provider:
    def __init__(self):
        self.app = flask.Flask("oidc_provider_mock")
        oidc_provider_mock.init_app(self.app, require_nonce=True)
        # Without the interactive debugger that it wraps itself in.
        self.app.wsgi_app, self.app.debug = self.app.wsgi_app.app, False
        self.app.secret_key = "of the tests"
        with self.app.test_request_context():
            self.app.preprocess_request()
            self._storage = flask.g.oidc_provider_mock_storage
        self.port = 0
        self.start()
        self.url = f"http://127.0.0.1:{self.port}"
        self.settings = {"oidc_issuer": self.url, "oidc_client_id": "fleethub", "oidc_client_secret": "s3cret"}

    def start(self):
        self._server = werkzeug.serving.make_server("127.0.0.1", self.port, self.app, threaded=True)
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def rotate_key(self):
        self._storage.jwk = jose.RSAKey.generate_key(is_private=True)

    def add_person(self, name, **claims):
        self._storage.store_user(oidc_provider_mock.User(sub=name, claims={"email": f"{name}@example.com", **claims}))

    def authorize(self, url, name):
        """Fill in its form. Returns where it sends the browser."""
        assert url.startswith(self.url)
        return httpx.post(url, data={"sub": name}, trust_env=False, verify=False).headers["location"]

    def job_token(self, **claims):
        """As a CI system would sign one. A claim that is None is left out."""
        key = self._storage.jwk.as_dict(is_private=True)
        every = {"iss": self.url, "aud": "fleethub-ci", "sub": "repo:acme/shop", "exp": time.time() + 300, **claims}
        payload = {name: value for name, value in every.items() if value is not None}
        return jwt.encode({"alg": "RS256", "kid": key["kid"]}, payload, RSAKey.import_key(key))
