"""What holds for any input: printing loses nothing, and reading never ends in a traceback."""

import contextlib
import copy
import json
from pathlib import Path

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet_api.errors import InputError
from fleet_sources.bundle import assemble
from fleet_sources.kubefleet.convert import convert
from fleet_sources.manifests.documents import Document, read_stream
from fleet_sources.manifests.prepare import prepare_manifests
from fleet_sources.manifests.yaml_format import dump_yaml
from fleet_sources.paths import read_paths

pytestmark = pytest.mark.slow

TRICKY = ["y", "on", "~", "", "1e3", "0644", "0o7", "1_0", ".inf", "<<", "=", "22:22", "2024-01-01", "---", "kind"]
PIECES = [*TRICKY, *" \n\t\r:#'\"\\-[]{},&*!|>%?\x00\x7f\x85\xa0\u2028\ufeff😀", "\n  ", ": ", "- ", "!!binary ", "..."]
texts = st.lists(st.sampled_from(PIECES), max_size=6).map("".join) | st.text()
numbers = st.integers(-(2**63), 2**63 - 1) | st.floats(-1e30, 1e30).filter(lambda number: not number.is_integer())
values = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)

EXPORT = {"name": "a", "uid": "1", "labels": {"a": "b"}, "annotations": {"a": "b"}, "ownerReferences": [{"kind": "A"}]}
SPEC = {"ports": [{}], "selector": {}, "template": {"metadata": {"labels": {"a": "b"}}}, "claimRef": {"uid": "1"}}
EXPORTS = [
    {"apiVersion": api, "kind": kind, "metadata": EXPORT, "spec": SPEC, "data": {"a": "YQ=="}, "secrets": [{}]}
    for api, kind in [("batch/v1", "Job"), *(("v1", k) for k in ("Service", "Secret", "ServiceAccount", "Pod"))]
]
EXAMPLES = Path(__file__).parents[3] / "examples"
INPUTS = [
    [{"apiVersion": "v1", "kind": "List", "items": json.loads(json.dumps(EXPORTS))}],
    *([each.content for each in read_paths([str(EXAMPLES / name)])] for name in ("kubefleet", "demo/shop")),
]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def check_storable(documents):
    with contextlib.suppress(InputError):
        convert(documents)
    try:
        read = assemble(documents)
    except InputError as error:
        assert str(error).encode()
        return
    sent = orjson.loads(orjson.dumps([read.manifests, read.notes, read.spec and read.spec.to_json()]))[0]
    again = prepare_manifests([Document(manifest, "request", 0) for manifest in sent], default_namespace=None)
    assert (again.manifests, again.skipped) == (read.manifests, [])


@settings(max_examples=200)
@given(st.lists(st.dictionaries(texts, values, max_size=3), min_size=1, max_size=2))
def test_what_is_printed_is_read_back_unchanged(contents):
    read = [document.content for document in read_stream(dump_yaml(contents).encode(), "in")]
    assert json.dumps(read) == json.dumps(contents)


@settings(max_examples=200)
@given(st.sampled_from(INPUTS), st.sampled_from([dump_yaml, lambda x: "".join(map(json.dumps, x))]), st.data())
def test_damaged_text_is_read_or_refused(contents, write, data):
    text = write(contents).encode()
    start = data.draw(st.integers(0, len(text)))
    damage = data.draw(texts.map(str.encode) | st.binary(max_size=4))
    with contextlib.suppress(InputError):
        check_storable(read_stream(text[:start] + damage + text[start + data.draw(st.integers(0, 20)) :], "in"))


def test_any_field_may_be_missing_or_of_any_type():
    contents = copy.deepcopy(INPUTS)
    for documents in contents:
        for parent, key in list(places(documents)):
            original = parent[key]
            for parent[key] in (None, True, 7, "", "x\0", [], ["x"], [{}], {}, {"x": []}):
                check_storable([Document(content, "in", 1) for content in documents])
            parent[key] = original
