"""Study files as people write them, and the members that they make."""

from typing import Literal

import numpy as np
import pandas as pd
import pytest
from scipy.stats import qmc

from prefect_ensemble import InputError, Process, Study, param, state
from prefect_ensemble.study.experiment import prepare
from tests.support import write


class Knobs(Process):
    rate: float = param(0.1, ge=0, lt=100)
    count: int = param(1)
    wet: bool = param(False)
    site: str = param("a")
    scheme: Literal["euler", "heun"] = param("euler")
    profile: np.ndarray = param([1.0], dims="z")
    level: float = state()
    flow: float = state()

    def step(self, ctx):
        self.level = self.flow = 0.0


HEAD = f"model: {__name__}:Knobs\nclock: {{start: 0, stop: 4, step: 1}}\n"


@pytest.fixture
def load(tmp_path):
    return lambda text, *settings: prepare(
        Study.from_file(write(tmp_path, s_yaml=HEAD + text), settings)
    )


def columns(experiment):
    return {name: column.tolist() for name, column in experiment.members.columns.items()}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("rate: 1e-3", 0.001),
        ("rate: 1.5D1", 15.0),
        ("rate: 1/4", 0.25),
        ("rate: '2'", 2.0),
        ("count: 010", 10),
        ("count: 1e3", 1000),
        ("count: 1_000", 1000),
        ("wet: yes", True),
        ("site: NO", "NO"),
        ("site: 007", "007"),
        ("site: 12:30", "12:30"),
        ("site: 2012-01-01", "2012-01-01"),
    ],
)
def test_values_are_read_as_typed_and_cast_as_declared(load, text, value):
    found = load(f"parameters:\n  {text}").fixed[text.partition(":")[0]]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_from_any_editor(tmp_path, encoding):
    text = f"{HEAD}parameters: {{site: Zürich}}\nsweep:\n".replace("\n", "\r\n")
    (tmp_path / "s.yml").write_bytes(text.encode(encoding))
    assert Study.from_file(tmp_path / "s.yml").parameters == {"site": "Zürich"}


def test_json_with_tabs(tmp_path):
    file = write(tmp_path, s_json='{\n\t"model": "sir",\n\t"sweep": {"beta": [1e-3]}\n}')
    assert Study.from_file(file).sweep == {"beta": [0.001]}


def test_cases_are_crossed_with_the_sweep_and_the_replicates(load):
    text = "cases: [{rate: 1, wet: true}, {rate: 2}]\nsweep: {count: [3, 1, 3]}\nreplicates: 2"
    assert columns(load(text)) == {
        "rate": [1] * 4 + [2] * 4,
        "wet": [True] * 4 + [False] * 4,
        "count": [3, 3, 1, 1] * 2,
        "replicate": [0, 1] * 4,
    }


def test_cases_from_a_file_or_a_data_frame(load, tmp_path):
    write(tmp_path, cases_csv="rate;site\n0,5;007\n2;b\n")
    from_file = load("cases: cases.csv")
    frame = pd.DataFrame({"rate": [0.5, 2], "site": ["007", "b"]})
    expected = {"rate": [0.5, 2], "site": ["007", "b"], "replicate": [0, 0]}
    assert columns(from_file) == columns(prepare(from_file.study.replace(cases=frame))) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("{linspace: [0, 1, 11]}", [n / 10 for n in range(11)]),
        ("{logspace: [-3, 1, 5]}", [0.001, 0.01, 0.1, 1, 10]),
        ("{geomspace: [1, 8, 4]}", [1, 2, 4, 8]),
        ("3", [3]),
    ],
)
def test_generated_values_are_round(load, values, expected):
    assert columns(load(f"sweep:\n  rate: {values}"))["rate"] == expected


def test_arrays_can_be_swept(load):
    assert columns(load("sweep: {profile: [[1, 2], [3, 4]]}"))["profile"] == [[1, 2], [3, 4]]


def test_samples_are_scipys(load):
    def drawn(method):
        text = (
            f"seed: 5\nsample: {{method: {method}, n: 16, ranges: {{rate: [2, 4], count: [1, 4]}}}}"
        )
        return load(text).members.columns

    sobol = qmc.Sobol(2, rng=np.random.default_rng(5)).random(16)
    np.testing.assert_array_equal(drawn("sobol")["rate"], 2 + 2 * sobol[:, 1])
    assert sorted((drawn("lhs")["rate"] - 2) * 8 // 1) == list(range(16))
    assert np.bincount(drawn("lhs")["count"]).tolist() == [0, 4, 4, 4, 4]


def test_settings_override_the_file(load):
    settings = ["clock.stop=9", "rate=0.5", "sweep.count=[1, 2]", "outputs.0.every=3"]
    text = "sweep: {rate: [1, 2]}\nparameters: {count: 7}\noutputs: [{variables: [level]}]"
    experiment = load(text, *settings)
    assert (experiment.clock.steps, experiment.fixed["rate"]) == (9, 0.5)
    assert columns(experiment)["count"] == [1, 2]
    assert experiment.outputs.schedules == {"time": 3}


BOMB = "a: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("swep: {}", "unknown key 'swep'. Did you mean 'sweep'"),
        ("checkpoint: {every_step: 3}", "checkpoint: unknown key .* 'every_steps'"),
        ("parameters: {rtae: 1}", "parameters: .*'rtae'. Did you mean 'rate'"),
        ("sweep: {Rate: [1]}", "sweep.Rate: .*Did you mean 'rate'"),
        ("sweep: {rate: [1, -2]}", "sweep.rate: 'rate' must be at least 0, not -2"),
        ("cases: [{rate: 1}, {rate: 100}]", "cases: 'rate' must be less than 100"),
        ("sample: {n: 2, ranges: {rate: [-0.001, 99]}}", "sample: 'rate' must be at least 0"),
        ("sample: {n: 2, ranges: {rate: [2, 1]}}", r"\[low, high\]"),
        ("parameters: {rate: .nan}", "NaN"),
        ("parameters: {rate: '0,5'}", "decimals with a point"),
        ("parameters: {rate: [1, 2]}", "list them under sweep"),
        ("parameters: {rate: true}", "not true or false"),
        ("parameters: {rate: }", "cannot be None"),
        ("parameters: {count: 1.5}", "whole number, not 1.5"),
        ("parameters: {count: 1e30}", "whole number"),
        ("parameters: {count: 100000000000000000000000}", "too large"),
        ("sweep: {site: [[a, b], c]}", "cannot be"),
        ("encoding: {level: {dtype: 'f4,,'}}", "dtype cannot be"),
        ("parameters: {scheme: huen}", "Did you mean 'heun'"),
        ("parameters: {rate: 1}\nsweep: {rate: [2]}", "both parameters and sweep"),
        ("sweep: {rate: []}", "no values"),
        ("sweep: {rate: {linspace: [0, 1]}}", r"\[first, last, count\]"),
        ("sweep: {rate: {linpsace: [0, 1, 2]}}", "Did you mean 'linspace'"),
        ("sweep: [1, 2]", "sweep: expected keys with values"),
        ("replicates: 0", "replicates: .*greater than or equal to 1"),
        ("timeout: soon", "timeout: 'soon' is not a duration"),
        ("outputs: [levle]", "outputs: .*Did you mean 'level'"),
        ("outputs: {variables: level, every: 1.5}", "not a whole number of steps"),
        ("outputs: {variables: level, at: [2.5]}", "2.5 is not a label"),
        ("outputs: [level, {variables: flow, every: 2}]", "dim: other_time"),
        ("outputs: {variables: level, dim: rate}", "'rate' is taken"),
        ("seed: 1\nseed: 2", "line 4: 'seed' is given twice"),
        ("sweep:\n\trate: [1]", "line 4.*not tabs"),
        ("store: !!python/object/apply:os.getcwd []", "line 3"),
        ("sweep: {rate: {linspace: [0, 1, 1e12]}}", "limit is 10,000,000"),
        ("replicates: 4000\nsweep: {rate: {linspace: [0, 1, 4000]}}", "16,000,000 members"),
        (BOMB, "aliases expanded"),
        ("sweep: &a {rate: *a}", "aliases expanded"),
        ("sweep: " + "[" * 40 + "]" * 40, "32 deep"),
        ("sweep: " + "[" * 100_000, "(deep|depth)"),
        ("#" * 5_000_000, "4,000,000 bytes"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_names_the_file_the_key_and_the_remedy(load, text, message):
    with pytest.raises(InputError, match=f"s.yaml: .*{message}"):
        load(text)


def test_a_model_that_steps_needs_a_clock():
    with pytest.raises(InputError, match="clock: this model steps"):
        prepare(Study(model=Knobs))
