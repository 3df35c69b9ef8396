import base64
import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet_api.field_diff import differences, presentable
from fleet_api.masking import MASK, Masker, mask_manifest


def secret(value):
    metadata = {"name": "db", "annotations": {"copy": value}}
    fields = {"type": "Opaque", "data": {"a/b": value}, "stringData": {"c": value}}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, **fields}


def test_a_secret_keeps_its_keys_and_loses_its_values():
    original = secret("hunter2")
    assert mask_manifest(original) == secret(MASK)
    assert original == secret("hunter2")


@pytest.mark.parametrize("other", [{"kind": "ConfigMap"}, {"apiVersion": "x.io/v1"}])
def test_other_kinds_are_shown(other):
    assert mask_manifest(secret("shown") | other) == secret("shown") | other


def test_a_difference_in_a_secret_names_the_key_and_hides_both_values():
    shown = [presentable(each, secret=True) for each in differences(secret("hunter1"), secret("hunter2"))]
    assert [each.path for each in shown] == ["/data/a~1b", "/metadata/annotations/copy", "/stringData/c"]
    assert {value for each in shown for value in (each.before, each.after)} == {MASK}


def b64(text):
    return base64.b64encode(text.encode()).decode()


ENCODINGS = [str, json.dumps, b64, lambda text: b64(b64(text)), lambda text: b64(json.dumps(text, ensure_ascii=False))]
ENCODINGS += [lambda text: quote(text, safe=""), lambda text: text.encode().hex(), str.upper]
WORDS = st.text("abc:/ ", max_size=7)


@given(st.text('xyzé"\\<&%', min_size=8, max_size=30), WORDS, WORDS, st.sampled_from(ENCODINGS))
def test_a_value_is_found_in_each_encoding_whatever_stands_beside_it(value, before, after, encode):
    masker, text = Masker([value]), f"said: {encode(before + value + after)}."
    masked = masker.mask(text)
    assert masker.finds(text) and not masker.finds(masked)
    assert masked.startswith("said: ") and MASK in masked and masker.mask(masked) == masked


@pytest.mark.parametrize(
    ("values", "text", "shown"),
    [
        (["hunter2"], "xhunter2y", "x(hidden)y"),
        (["abcdef", "defghi"], "<abcdefghi>", "<(hidden)>"),
        ([12345678], "got 1.2345678e+07", "got (hidden)"),
        (
            ["postgres://app:s3cr3tw0rd@db"],
            "bad password s3cr3tw0rd for postgres",
            "bad password (hidden) for postgres",
        ),
        (["1", "tcp"], "1 of 2 on tcp", "1 of 2 on tcp"),
        (["shop"], "Service shop/web: no shop", "Service shop/web: no (hidden)"),
        (["hunter-two"], "." * 300 + "hunter-", "." * 300 + "(hidden)"),
    ],
)
def test_what_is_hidden_and_what_stays_readable(values, text, shown):
    assert Masker(values).mask(text, readable=["Service shop/web"]) == shown
