"""Input past a limit is refused before it is built, and input at the limit is not."""

import json
import tracemalloc

import pytest

from fleet_api.errors import LimitError
from fleet_api.limits import MAX_DEPTH, MAX_OBJECTS, MAX_REQUEST_BYTES, MAX_VALUES, InputBudget
from fleet_sources.bundle import assemble
from fleet_sources.manifests.documents import Document, read_stream
from fleet_sources.manifests.prepare import prepare_manifests
from fleet_sources.paths import read_paths

pytestmark = pytest.mark.slow

YAML = "apiVersion: x.io/v1\nkind: W\nmetadata: {name: a}\nspec: %s\n"
JSON = '{"apiVersion": "x.io/v1", "kind": "W", "metadata": {"name": "a"}, "spec": %s}'


def bundle(text):
    return assemble(read_stream(text.encode(), "in"))


@pytest.mark.parametrize("form", [YAML, JSON])
def test_nesting_is_limited(form):
    assert bundle(form % ("[" * (MAX_DEPTH - 1) + "]" * (MAX_DEPTH - 1))).manifests
    for depth in (MAX_DEPTH, 100_000):
        with pytest.raises(LimitError, match=f"{MAX_DEPTH} levels"):
            bundle(form % ("[" * depth + "]" * depth))


def test_aliases_cannot_nest_past_the_limit():
    chain = "".join(f"\n- &a{n} [*a{n - 1}]" for n in range(1, 1000))
    with pytest.raises(LimitError, match="levels"):
        bundle(YAML % f"\n- &a0 []{chain}")


def test_a_value_that_holds_itself_is_refused():
    manifest = json.loads(JSON % "[]")
    manifest["spec"].append(manifest)
    with pytest.raises(LimitError, match="levels"):
        prepare_manifests([Document(manifest, "manifests[0]", 0)], default_namespace=None)


def test_aliases_cannot_multiply_values():
    bomb = "".join(f"\n- &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 30))
    with pytest.raises(LimitError, match="aliases expand"):
        bundle(YAML % f"\n- &a0 x{bomb}")


@pytest.mark.parametrize("anchored", ["%s", "{? %s: 1}"], ids=["value", "key"])
def test_aliases_cannot_multiply_bytes(anchored):
    with pytest.raises(LimitError, match="128 MiB"):
        read_stream((YAML % f"[&a {anchored % ('x' * 2**20)}{', *a' * 200}]").encode(), "in")


def test_too_many_json_values_are_refused_before_they_take_memory():
    data = (JSON % f"[{'[],' * MAX_VALUES}[]]").encode()
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match="values"):
            read_stream(data, "in")
        assert tracemalloc.get_traced_memory()[1] < 4 * len(data)
    finally:
        tracemalloc.stop()


def test_commas_within_strings_are_not_values():
    text = json.dumps({"a": '\\",[{' * 400_000, "b": "\\", "c": "," * 2_000_000})
    assert read_stream(text.encode(), "in", InputBudget(values=10))[0].content == json.loads(text)


def test_files_share_one_budget():
    budget = InputBudget(values=10)
    read_stream(b"a: [1, 2, 3, 4, 5]", "first", budget)
    with pytest.raises(LimitError, match=r"second:1: .* values"):
        read_stream(b"a: [1, 2, 3, 4, 5]", "second", budget)


def test_objects_are_limited():
    documents = [
        Document({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"c{n}"}}, "in", n)
        for n in range(MAX_OBJECTS + 1)
    ]
    assert len(assemble(documents[1:]).manifests) == MAX_OBJECTS
    with pytest.raises(LimitError, match="20,000 objects"):
        assemble(documents)


@pytest.mark.parametrize("document", [b"---\n", b"---\n\xef\xbb\xbf", b"{}"])
def test_endless_empty_documents_are_refused(document):
    with pytest.raises(LimitError, match="objects"):
        read_stream(document * 1_000_000, "in")


def test_an_oversized_file_is_refused_without_being_read_whole(tmp_path):
    with (tmp_path / "huge.yaml").open("wb") as sparse:
        sparse.truncate(1000 * MAX_REQUEST_BYTES)
    with pytest.raises(LimitError, match=r"huge\.yaml: .* 128 MiB"):
        read_paths([str(tmp_path)])


@pytest.mark.parametrize(
    ("start", "end", "width"),
    [
        ('{"a": "é', '"}', 1),
        ('{"a": "\\u00e9', '"}', 1),
        ('{"a": "🚀", "b": "', '"}', 1),
        ('{"a": "\\"€', '"}', 2),
        ('{"a": "\\u20ac', '"}', 2),
        ('{"a": "🚀', '"}', 4),
        ('{"a": "\\ud83d\\ude80', '"}', 4),
        ("a: é", "", 1),
        ("a: 🚀\nb: ", "", 1),
        ("a: |\n  €\n  ", "", 2),
        ('a: "\\U0001F680', '"', 4),
    ],
)
def test_a_text_counts_at_the_width_of_its_widest_character(start, end, width):
    data = f"{start}{'a' * 1000}{end}".encode()
    assert read_stream(data, "a", InputBudget(size=width * 1000 + 100))
    with pytest.raises(LimitError, match="over the limit"):
        read_stream(data, "a", InputBudget(size=width * 1000 - 100))
