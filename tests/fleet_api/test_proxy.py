"""The choice of a proxy. Nothing here opens a connection."""

import os
from unittest import mock

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet_api.errors import FleethubError
from fleet_api.proxies import proxy_for


def chosen(url, **env):
    with mock.patch.dict(os.environ, env, clear=True):
        proxy = proxy_for(httpx.URL(url))
    return proxy and str(proxy.url)


@pytest.mark.parametrize(
    ("entry", "covered", "not_covered"),
    [
        ("fd00::/8", "[fd12::1]:8443", "[2001:db8::1]"),
        ("192.0.2.0/25", "192.0.2.9", "192.0.2.200"),
        ("2001:db8::1", "[2001:db8:0::1]", "[2001:db8::2]"),
        ("[2001:db8::1]:8443", "[2001:db8::1]:8443", "[2001:db8::1]"),
        ("Hub.Test", "eu.hub.test", "github.test"),
        ("hub.test:443", "hub.test", "hub.test:8443"),
        (".hub.test", "eu.hub.test", "hub.test"),
        ("*.hub.test", "eu.hub.test", "hub.test"),
        ("https://hub.test/", "hub.test", "other.test"),
        (" a.test , fd00::/8,, hub.test ", "hub.test", "b.test"),
        ("", "localhost:8080", "hub.test"),
        ("", "[::1]", "hub.test"),
    ],
)
def test_no_proxy_takes_names_addresses_ranges_and_ports(entry, covered, not_covered):
    env = {"HTTPS_PROXY": "proxy.test:3128", "NO_PROXY": entry}
    assert chosen(f"https://{covered}", **env) is None
    assert chosen(f"https://{not_covered}", **env) == "http://proxy.test:3128"


def test_the_scheme_chooses_the_variable():
    env = {"https_proxy": "http://secure.test", "ALL_PROXY": "http://any.test"}
    assert chosen("https://hub.test", **env) == "http://secure.test"
    assert chosen("http://hub.test", **env) == "http://any.test"
    assert chosen("http://hub.test", HTTPS_PROXY="http://secure.test") is None


@pytest.mark.parametrize("address", ["socks5://me:hunter2@proxy.test", "http://me:hunter2@proxy.test:port", "http://"])
def test_an_unusable_proxy_is_named_without_its_password_and_only_if_it_is_needed(address):
    with pytest.raises(FleethubError, match="HTTPS_PROXY must look like") as refusal:
        chosen("https://hub.test", HTTPS_PROXY=address)
    assert "hunter2" not in str(refusal.value)
    assert chosen("https://hub.test", HTTPS_PROXY=address, NO_PROXY="*") is None


@given(st.text("[]:/.*,%- 019afé", max_size=20), st.sampled_from(["hub.test", "192.0.2.1", "[2001:db8::1]"]))
def test_no_entry_keeps_the_others_from_working(junk, host):
    assert chosen(f"https://{host}", HTTPS_PROXY="proxy.test", NO_PROXY=f"{junk},{host}") is None
