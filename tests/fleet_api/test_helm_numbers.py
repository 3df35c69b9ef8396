"""Whole numbers as --set spells them and as a template prints them, with the real Helm as the judge."""

import json
import random
import subprocess

from fleet_sources.charts.helm_numbers import as_float, whole_numbers


def test_helm_prints_floats_and_reads_keys_as_we_spell_them(programs, tmp_path):
    seeded = random.Random(0)
    numbers = [0, 999_999, 10**6, -(10**6), *(seeded.randrange(-(10**n), 10**n) for n in range(1, 19) for _ in "ab")]
    odd = {"a.b,c=d[e\\": [{"n": 2_000_000, "on": True}], "text": "5"}
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: demo, version: 1.0.0}")
    (tmp_path / "templates/a.yaml").write_text("printed: {{ print .Values.numbers .Values.odd | toJson }}")
    settings = [f"--set={key}={number}" for key, number in whole_numbers({"odd": odd})]
    command = [programs("helm"), "template", "--kubeconfig=/dev/null", "--values=-", *settings, tmp_path]
    values = json.dumps({"numbers": numbers, "odd": odd})

    output = subprocess.run(command, input=values, capture_output=True, text=True, check=True).stdout

    printed = json.loads(output.partition("printed: ")[2])
    assert printed == f"[{' '.join(map(as_float, numbers))}] map[a.b,c=d[e\\:[map[n:2000000 on:true]] text:5]"
