import numpy as np
import pytest

from prefect_ensemble import InputError, Process, Study, index, open_results, param, simulate, state
from prefect_ensemble.analysis.plots.sensitivity import draw_indices
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.search.reductions import reduce_output
from prefect_ensemble.analysis.search.sensitivity import SensitivityAnalysis
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.place import locate
from prefect_ensemble.store.reader import OutputReader
from tests.analysis.support import Ishigami, line


def analysed(study):
    return SensitivityAnalysis(study).run(AnalysisRunner())


def design(folder, parameters=None, **keys):
    keys = {"ranges": {"slope": [0, 1], "level": [0, 2]}, "n": 64} | keys
    return line(sweep={}, parameters=parameters, sensitivity=keys, store=folder / "s", retries=0)


def test_the_ishigami_function_matches_its_closed_form(tmp_path):
    ranges = {name: [-np.pi, np.pi] for name in ("x1", "x2", "x3")}
    spec = {"ranges": ranges, "n": 4096, "second_order": True}
    (indices,) = analysed(Study(model=Ishigami, sensitivity=spec, store=tmp_path / "s")).indices
    v1, v2, v13 = (1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0.08 * np.pi**8 / 225
    for estimates, variances in [
        (indices.first_order, {"x1": v1, "x2": v2, "x3": 0}),
        (indices.total, {"x1": v1 + v13, "x2": v2, "x3": v13}),
        (indices.second_order, {"x1, x2": 0, "x1, x3": v13, "x2, x3": 0}),
    ]:
        for name, variance in variances.items():
            exact, found = variance / (v1 + v2 + v13), estimates[name]
            assert found.value == pytest.approx(exact, abs=0.01)
            assert found.low < exact < found.high < found.low + 0.15


class Curve(Process):
    """As a function gives it: a series with times of its own."""

    length: int = param(2)
    time: np.ndarray = index(varies=True)
    y: np.ndarray = state(dims="time")

    def initialize(self, ctx):
        self.time = np.arange(self.length)
        self.y = self.time**2.0


@pytest.mark.parametrize(("lengths", "last"), [([4], [9]), ([3, 5, 2], [4, 16, 1])])
def test_the_last_of_a_models_own_times_is_its_last_snapshot(tmp_path, lengths, last):
    simulate(Study(model=Curve, sweep={"length": lengths}), tmp_path / "s")
    output = OutputReader(place := locate(tmp_path / "s"), read_catalog(place), "y")
    assert reduce_output(output, "last", np.arange(len(lengths))).tolist() == last


def test_outputs_and_scores_are_analysed_and_a_larger_design_keeps_its_members(tmp_path):
    of = ["height", {"variable": "height", "reduce": "min"}, "gauge__height__bias", "whole"]
    analysed(design(tmp_path, of=of, n=32))
    result = analysed(design(tmp_path, of=of))
    assert (result.members, result.computed) == (256, 128)
    *varying, constant = result.indices
    # The height ends at 4 slope + level, starts at level, and its mean is 2 slope + level.
    shares = [each.total["slope"].value for each in varying]
    assert shares == pytest.approx([16 / 20, 0, 4 / 8], abs=0.06)
    assert not constant.total


def test_failed_members_are_reported(tmp_path):
    result = analysed(design(tmp_path, {"steepest": 0.9}, of="height"))
    failed = (open_results(result.store).slope > 0.9).values
    assert result.failed == failed.sum() > 0
    assert result.indices[0].samples_left_out == failed.reshape(64, 4).any(axis=1).sum()
    assert "too steep" in result.warnings[1]
    assert "base samples have a member with no value" in result.warnings[-1]


@pytest.mark.parametrize(
    ("how", "expected"),
    [("last", [2, 4]), ("mean", [1, 2]), ("sum", [3, 10]), ("min", [0, 0]), ("max", [2, 4])],
)
def test_a_stopped_member_is_reduced_over_its_own_life(tmp_path, how, expected):
    chunks = {"whole": {"chunks": {"member": 2, "time": 2}}}
    simulate(line(sweep={"stop_at": [2, 9]}, encoding=chunks), tmp_path / "s")
    place = locate(tmp_path / "s")
    output = OutputReader(place, read_catalog(place), "whole")
    assert reduce_output(output, how, np.arange(2)).tolist() == expected


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"n": 100}, "such as 128"), ({"of": "hight"}, "mean 'height'"), ({"n": 2**30}, "limit")],
)
def test_refusals_write_nothing(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        analysed(design(tmp_path, **keys))
    assert not list(tmp_path.iterdir())


def test_morris_finds_the_four_active_parameters_of_twenty_in_420_runs(tmp_path):
    weights = {f"x{n:02}": {3: 0, 8: 0.5, 11: 1, 17: 2}.get(n, 99) for n in range(20)}

    def initialize(self, ctx):
        self.y = np.prod(
            [(abs(4 * getattr(self, name) - 2) + a) / (1 + a) for name, a in weights.items()]
        )

    declared = {name: param(0.5) for name in weights} | {"y": state(), "initialize": initialize}
    spec = {"method": "morris", "ranges": {name: [0, 1] for name in weights}}
    model = type("G", (Process,), declared)
    result = analysed(Study(model=model, sensitivity=spec, store=tmp_path / "s"))
    sizes = result.indices[0].importance
    assert result.members == 420
    assert {n for n in sizes if sizes[n].value > 0.2} == {"x03", "x08", "x11", "x17"}


@pytest.mark.parametrize(("count", "odd_one"), [(2, 1), (4, 3), (7, 1), (7, 3), (7, 5)])
def test_morris_compares_every_option_of_a_choice(tmp_path, count, odd_one):
    class Scheme(Process):
        scheme: int = param(0)
        x: float = param(0.0)
        y: float = state()

        def initialize(self, ctx):
            self.y = self.x + 10 * (self.scheme == odd_one)

    spec = {"method": "morris", "ranges": {"scheme": {"choice": range(count)}, "x": [0, 3]}}
    study = Study(model=Scheme, sensitivity=spec | {"n": 28}, store=tmp_path / "s")
    sizes = analysed(study).indices[0].importance
    # Of the pairs of neighbours on a ring, two have the odd one.
    assert [sizes[name].value for name in spec["ranges"]] == pytest.approx([10 * 2 / count, 3])
    if count > 5:
        with pytest.raises(InputError, match="Raise n to 6"):
            analysed(study.replace(sensitivity=spec | {"n": 5}))


def test_indices_over_time_follow_their_closed_forms(tmp_path):
    of = {"variable": "height", "over": "time"}
    (course,) = analysed(design(tmp_path, of=of, n=256)).over_time
    shares = [each.total["slope"].value for each in course.indices]
    assert shares == pytest.approx([t**2 / (t**2 + 4) for t in range(5)], abs=0.02)
    result = analysed(design(tmp_path / "morris", of=[of, "height"], method="morris", n=5))
    effects = [each.effects for each in result.over_time[0].indices]
    assert [each["slope"].mu for each in effects] == pytest.approx(range(5))
    assert [each["level"].mu_star.value for each in effects] == pytest.approx([2] * 5)
    (tmp_path / "p.png").write_bytes(png := draw_indices(result))
    assert png.startswith(b"\x89PNG")
