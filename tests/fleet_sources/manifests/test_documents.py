"""Bytes become the values that kubectl reads, or a refusal that names the line."""

import itertools
import json
import subprocess

import pytest

from fleet_api.errors import InputError
from fleet_sources.manifests.documents import read_stream

HEAD = "apiVersion: example.com/v1\nkind: W\nmetadata: {name: a}\n"
TEXT = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  file: |\n    é😀\n    two\n"
OBJECT = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"file": "é😀\ntwo\n"}}


def read(data):
    return [document.content for document in read_stream(data.encode() if isinstance(data, str) else data, "in.yaml")]


def exactly(value):
    """Python holds 1, 1.0 and True equal."""
    return json.dumps(value, sort_keys=True)


def test_the_recorded_kubectl_cases_agree(shared):
    for case in json.loads((shared / "yaml-cases.json").read_bytes())["cases"]:
        try:
            specs = [content["spec"] for content in read(case["yaml"])]
        except InputError:
            specs = "refused"
        assert exactly(specs) == exactly(case["kubectl_specs"]), case["yaml"]


def test_scalars_keys_and_merges_agree_with_the_real_kubectl(programs, tmp_path):
    pieces = ["", "0", "1", "8", "_", ".", "e", "E3", "x", "o", "b", "-", "+"]
    scalars = sorted({"".join(parts) for parts in itertools.product(pieces, repeat=4)} - {"", "-"})
    scalars += ["y", "N", "oN", "Off", "~", "Null", "=", "<<", "22:22", "2024-01-01", "1e999", "0X1f", "0O17", "0B11"]
    scalars += ["9223372036854775807", "-9223372036854775808", "9223372036854775808", "18446744073709551616", "1e18"]
    scalars += ["1234567890123456789.0", "0" * 40 + "17", "0" + "7" * 30, "1" * 400, "!!str 1", "!!int '3'", "١٢"]
    scalars += ["!!float 1", "!!binary aGk=", "!!null ''", "!!bool yes"]
    text = HEAD + "values:\n" + "".join(f"- {scalar}\n" for scalar in scalars)
    text += "keys: {1: a, 0x10: b, on: c, 1.5: d, 'y': e, '<<': f, twice: 1, twice: 2}\n"
    text += "merges: [&a {p: 1, q: 1}, &b {p: 2}, {p: 9, <<: *a}, {<<: *a, p: 9}, {<<: [*b, *a]}]\n"
    text += "unended: |\n  last line"
    command = [programs("kubectl"), f"--kubeconfig={tmp_path / 'none'}", "label", "--local", "-f-", "x=y", "-ojson"]
    (tmp_path / "none").touch()

    printed = subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout

    # kubectl prints a float past 64 bits without a point.
    theirs = json.loads(printed, parse_int=lambda text: int(text) if -(2**63) <= int(text) < 2**63 else float(text))
    [ours] = read(text)
    pairs = zip(scalars, ours.pop("values"), theirs.pop("values"), strict=True)
    assert [(scalar, one, other) for scalar, one, other in pairs if exactly(one) != exactly(other)] == []
    assert exactly({**ours, "metadata": None}) == exactly({**theirs, "metadata": None})


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n"),
        TEXT.rstrip("\n"),
        f"# a comment\n---\n---\n{TEXT}...\n---\n# nothing\n",
        f"---\n\ufeff{TEXT}",
        json.dumps(OBJECT, indent="\t"),
        json.dumps(OBJECT, ensure_ascii=False).encode("utf-16"),
        f"---\n{json.dumps(OBJECT, ensure_ascii=False)}",
        '{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {file: "é😀\\ntwo\\n"}}',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(data):
    assert read(data) == [OBJECT]


@pytest.mark.parametrize("separator", ["", "\n", "\n---\n"])
def test_json_objects_may_follow_one_another(separator):
    assert read(separator.join([json.dumps(OBJECT)] * 3)) == [OBJECT] * 3


@pytest.mark.parametrize("form", ['{"v": "%s"}', 'v: "%s"'])
def test_escaped_awkward_characters_arrive_unchanged(form):
    assert read(form % r"\u007f \u0085 \u2028 \u0000 \ufeff 😀") == [{"v": "\x7f \x85 \u2028 \x00 \ufeff 😀"}]


def test_a_raw_line_separator_that_loses_nothing_is_read():
    assert read('a: "x\u2028y"\nb: |-\n  x\u2028  y\n') == [{"a": "x\u2028y", "b": "x\u2028y"}]


def test_documents_know_their_lines():
    assert [each.where for each in read_stream(f"# note\n{TEXT}---\n\n{TEXT}".encode(), "f")] == ["f:2", "f:12"]
    assert [each.where for each in read_stream(b'\n{"a":\n1}\n\n{}', "f")] == ["f:2", "f:5"]


def test_an_alias_is_a_copy():
    [content] = read("a: &x {labels: {k: v}}\nb: *x")
    content["a"]["labels"]["k"] = "changed"
    assert content["b"] == {"labels": {"k": "v"}}


@pytest.mark.parametrize(
    ("data", "line", "cause"),
    [
        (b"a: 1\nb: hunter2\xe9\n", 2, "not UTF-8"),
        ("a: 1\n...\nb: hunter2\n", 3, "---"),
        (TEXT + TEXT, 10, "a second 'kind'"),
        ("a: 1\n\tb: hunter2\n", 2, "Indent with spaces"),
        ("a: 1\nb: *hunter2\n", 2, "put it in quotes"),
        ("a: 1\nb: !hunter2\n", 2, "put it in quotes"),
        ("a: 1\nb: @hunter2\n", 2, "quote a value"),
        ("a: 1\nb: hunter2: x\n", 2, "quote a value"),
        ('a: 1\nb: "hunter2\n', 3, "starts on line 2"),
        ('a: 1\nb: "hunter2\\q"\n', 2, "backslash"),
        ("a: 1\nb: !!int hunter2\n", 2, "not of the type"),
        ("a: 1\nb: !!binary /w==\n", 2, "UTF-8"),
        ("a: 1\nb: {{ .Values.hunter2 }}\n", 2, "render it first"),
        ("a: 1\n{{- if .Values.x }}\nb: 2\n", 3, "render it first"),
        ("a: é\nb: hunter2\x7f\n", 2, "control character"),
        ('a: 1\nb: "hunter2\x85"\n', 2, "U+0085"),
        ("a:\xa01\nb: hunter2\n", 2, "no-break space"),
        ("a:\n\xa0\xa0b: hunter2\n", 2, "no-break space"),
        ("```yaml\na: hunter2\n```", 1, "Markdown fence"),
        ("// note\na: hunter2", 2, "starts with #"),
        ('{\n// note\n"a": "hunter2"}', 2, "not valid JSON"),
        ('a: 1\nb: "hunter2 \u2028x"\n', 2, "U+2028"),
        ('a: 1\nb: "hunter2\u2029 x"\n', 2, "U+2029"),
        ("a: 1\nb: .nan\n", 2, "NaN"),
        ("a: 1\n1.10: b\n", 2, "Put it in quotes"),
        ("a: 1\n~: b\n", 2, "Put it in quotes"),
        ("a: 1\n<<: 3\n", 2, "merges a mapping"),
        ("a: &x 1\n---\nb: *x\n", 3, "anchor"),
        ('{"a": 1,\n"b": "hunter2" "c": 2}', 2, "not valid JSON"),
        ('{"a": %s}' % ("1" * 5000), 1, "digits"),
    ],
)
def test_bad_text_is_refused_with_its_line_and_without_its_values(data, line, cause):
    with pytest.raises(InputError) as refused:
        read(data)
    message = str(refused.value)
    assert message.startswith(f"in.yaml:{line}: ") and cause in message
    assert "hunter2" not in message
