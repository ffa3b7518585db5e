"""Values reach the model as they were typed, or are refused by name."""

import pytest

from prefect_ensemble import InputError, Study, simulate
from tests.support import write

MODEL = """
from prefect_ensemble import Process, param, state

class M(Process):
    k: int = param(1)
    rain: float = param(0.0)
    version: str = param("")
    x: float = state()

    def initialize(self, ctx):
        self.x = 0.0

    def step(self, ctx):
        self.x += self.rain
"""


def run(folder, lines="", *settings):
    text = f"model: m.py:M\nclock: {{stop: 3, step: 1}}\n{lines}"
    return simulate(Study.from_file(write(folder, m_py=MODEL, s_yaml=text), settings))


@pytest.mark.parametrize(
    ("lines", "settings", "name", "expected"),
    [
        ("sweep: {version: [1.1, 1.10, 1e3]}", [], "version", ["1.1", "1.10", "1e3"]),
        ("cases: [{version: 2.0}, {version: 2.00}]", [], "version", ["2.0", "2.00"]),
        ("sample: {n: 1, ranges: {version: {choice: [1.10]}}}", [], "version", ["1.10"]),
        ("", ["version=3.10"], "version", "3.10"),
        ("sweep: {k: [9007199254740993, 1e3]}", [], "k", [2**53 + 1, 1000]),
        ("sweep: {k: ['9007199254740993', 1e3]}", [], "k", [2**53 + 1, 1000]),
    ],
)
def test_nothing_is_rounded_or_respelled(tmp_path, lines, settings, name, expected):
    assert run(tmp_path, lines, *settings)[name].values.tolist() == expected


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("seed=true", "seed: expected a number, not true"),
        ("timeout=true", "timeout: expected a number"),
        ("clock.stop=true", "clock.stop: expected a number"),
        ("sweep.rain=[true, 2]", "not true or false"),
        ("clock.step=0", "clock.step: a step cannot be 0"),
        ("clock.step=0d", "clock.step: a step cannot be 0"),
        (f"rain=1{'0' * 400}", "too large"),
        (f"clock.stop=1{'0' * 400}", "too large"),
        (f"sweep.rain={{linspace: [0, 1{'0' * 400}, 2]}}", "linspace takes"),
        ("outputs={variables: x, every: 1e22}", "steps between snapshots"),
        ('store="a\\0b"', "NUL"),
    ],
    ids=lambda text: text[:24],
)
def test_nonsense_is_refused_by_name(tmp_path, setting, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, "", setting)


def test_infinity_in_forcing_is_a_missing_value(tmp_path):
    write(tmp_path, f_csv="t,rain\n0,1\n1,inf\n2,3\n")
    with pytest.raises(InputError, match="the value for 1 is missing"):
        run(tmp_path, "parameters: {rain: {file: f.csv}}")
    filled = run(tmp_path, "parameters: {rain: {file: f.csv, fill: interpolate}}")
    assert filled.x.values.tolist() == [[0, 1, 3, 6]]


def test_text_that_a_rerun_would_respell_is_refused(tmp_path):
    write(tmp_path, x_csv="time,x\n1,0\n")
    gauge = "file: x.csv, compare: x"
    sets = f"[{{name: a, {gauge}}}, {{name: b, {gauge}, rerun: {{parameters: {{version: 1.10}}}}}}]"
    with pytest.raises(InputError, match=r"1\.10 would become 1\.1\. Put it in quotes"):
        run(tmp_path, f"validation: {sets}")
