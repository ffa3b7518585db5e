"""The JSON Schema takes what people type and marks what is misspelt. Its page is current."""

import json
import re
import runpy

import jsonschema
import pytest

from prefect_ensemble import Study
from prefect_ensemble.cli import main
from prefect_ensemble.study.document import parse
from prefect_ensemble.study.schema import study_schema
from tests.conftest import ROOT

GOLDEN_STEPS = {"first", "killed_after", "then"}


@pytest.fixture(scope="module")
def validator():
    schema = study_schema()
    kind = jsonschema.validators.validator_for(schema)
    kind.check_schema(schema)
    return kind(schema)


def faults(validator, study):
    return [f"{each.json_path}: {each.message}" for each in validator.iter_errors(study)]


def studies_of_the_project():
    """Whole ones, and the parts that the manual shows."""
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        for text in re.findall(r"```yaml\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
            if re.search(rf"^({'|'.join(Study.model_fields)}):", text, re.M) and "{{" not in text:
                yield page, {"model": "sir"} | parse(text)
    for folder in ("deployments", "tests/formats", ".ci"):
        for file in (ROOT / folder).rglob("*.yaml"):
            if "{{" not in (text := file.read_text(encoding="utf-8")):
                keys = parse(text)
                for each in keys.values() if file.name == "studies.yaml" else [keys]:
                    if "model" in each:
                        yield file, {key: each[key] for key in each.keys() - GOLDEN_STEPS}


def test_every_study_of_the_project_is_valid(validator):
    studies = list(studies_of_the_project())
    assert {path.relative_to(ROOT).parts[0] for path, _ in studies} > {
        "docs",
        "deployments",
        "tests",
    }
    assert [(path, fault) for path, each in studies for fault in faults(validator, each)] == []


SET = "name: a, file: a.csv, compare: q"


@pytest.mark.parametrize(
    "text",
    [
        "calibrate: {ranges: {a: ['1e-3', 1/3]}, tolerance: '1e-3', budget: 10_000}",
        "clock: {start: 2012-01-01, stop: '{date} + 10d', step: 6h}",
        "clock: {values: [0, 1.5D3]}",
        "timeout: 90s\ncheckpoint: {every_wall: 1h30m, revise_within: 7d}",
        "cluster: {queue_system: slurm, walltime: '04:00:00', memory: 16 GiB}",
        "sweep: {a: {linspace: [0, 1, 11]}, b: [x, null], c: 2}",
        "outputs: flow",
        "outputs: [flow, {variables: b, at: 3, dim: väli}, {variables: a, at: end, reduce: max}]",
        "start_from: spin_up.zarr",
        "cases: runs.csv",
        "cases: {file: runs.xlsx, sheet: 2020, ignore: 3, missing: -999}",
        "parameters: {rain: {file: a.csv, variable: 5, time: [2, 3, 4], reverse: y}, b: {c: 1}}",
        "parameters: {roads: {graph: 'redis://localhost', name: roads, retry_for: 5}}",
        "sample: {n: 4, ranges: {a: {normal: [2, 1], ge: 0}, b: {choice: [x, y]}}, require: a < 3}",
        f"validation: {{{SET}, window: [2013-01-01, null], error: poisson, metrics: nse}}",
        "validation: [{name: 12, file: a.csv, compare: {q: 3}, error: {normal: sd}}]",
        "sensitivity: {ranges: {a: [0, 1]}, of: [flow, {variable: flow, reduce: max}]}",
        "sweep:\ncheckpoint:\nreplicates:\nnoise:",
    ],
)
def test_what_a_study_takes_is_valid(validator, text):
    keys = parse(f"model: sir\n{text}")
    Study(**keys)
    assert faults(validator, keys) == []


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("replicates: 2", "replicates", "replicate"),
        ("replicates: 2", "2", "0"),
        ("replicates: 2", "2", "many"),
        ("batch_size: 2", "2", "0"),
        ("noise: common", "common", "shared"),
        ("clock: {stop: 1, step: 1}", "step", "stpe"),
        ("outputs: [{variables: a, every: 1}]", "every", "evry"),
        ("outputs: {variables: a, from: 1}", "from", "from_"),
        ("encoding: {a: {dtype: float32}}", "dtype", "type"),
        ("sweep: {a: {linspace: [0, 1, 3]}}", "linspace", "linspce"),
        ("sweep: {a: {linspace: [0, 1, 3]}}", ", 3", ""),
        ("sample: {n: 4, ranges: {a: {normal: [0, 1]}}}", "normal", "gaussian"),
        ("parameters: {rain: {file: a.csv, dayfirst: true}}", "dayfirst", "day_first"),
        ("parameters: {roads: {graph: a.txt, directed: true}}", "directed", "direct"),
        ("cases: {file: a.csv, label: run}", "label", "lable"),
        (f"validation: [{{{SET}, error: {{normal: 1}}}}]", "normal", "norml"),
        (f"validation: [{{{SET}, shift: 1d}}]", "shift: 1d", "fill: hold"),
        ("cluster: {queue_system: sge, adapt: {maximum: 2}}", "maximum", "max"),
    ],
)
def test_a_slip_is_marked(validator, text, right, wrong):
    assert validator.is_valid(parse(f"model: sir\n{text}"))
    assert not validator.is_valid(parse(f"model: sir\n{text.replace(right, wrong)}"))


def test_every_key_is_described_and_the_page_is_current(validator):
    sections = {"Study": validator.schema, **validator.schema["$defs"]}
    for name, section in sections.items():
        bare = [key for key, each in section["properties"].items() if not each.get("description")]
        assert bare == [], name
    made = runpy.run_path(ROOT / "docs/study_keys.py")["page"]()
    assert (ROOT / "docs/reference/study-keys.md").read_text(encoding="utf-8") == made, (
        "Run: python docs/study_keys.py > docs/reference/study-keys.md"
    )


def test_init_links_the_schema_and_can_renew_it_alone(tmp_path, capsys):
    assert main(["init", str(tmp_path)]) == 0
    study = tmp_path / "study.yaml"
    line = study.read_text().splitlines()[0]
    file = tmp_path / line.removeprefix("# yaml-language-server: $schema=")
    jsonschema.validate(parse(study.read_text()), json.loads(file.read_text()))

    file.write_text("{}")
    study.write_text("model: sir")
    assert main(["init", "--schema", str(tmp_path)]) == 0
    assert json.loads(file.read_text()) == study_schema()
    assert study.read_text() == "model: sir"
    assert line in capsys.readouterr().out
