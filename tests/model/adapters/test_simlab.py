import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import xsimlab as xs
import zarr

from prefect_ensemble import InputError, SimlabModel, Study, simulate, study_from_setup
from prefect_ensemble.engine.model_checks import check_model
from prefect_ensemble.errors import EnsembleError
from tests.model.adapters import simlab_models as models
from tests.model.adapters.conftest import ROOT, examples

CLOCK = {"start": 0, "stop": 10, "step": 1}


def rod_study(steps=8, model=models.rod, batch_dim=None, keys=None, **inputs):
    setup = models.create_setup(models.rod, **models.heated_rod(steps, **inputs))
    return study_from_setup(setup, model, batch_dim=batch_dim, **keys or {})


class Steps(xs.RuntimeHook):
    """Notes each step in a file, and fails the first time that it meets step 5 if asked to."""

    @xs.runtime_hook("run_step", "model", "pre")
    def note(self, model, context, state):
        with Path("steps").open("a") as file:
            file.write(f"{context['step']} ")
        if context["step"] == 5 and Path("fail").exists():
            Path("fail").unlink()
            raise OSError("a passing fault")


def test_snapshots_fall_between_the_two_stages():
    names = ["counter__early", "counter__late"]
    study = Study(model=models.counter, clock={"values": range(5)}, outputs=names)
    results = simulate(study).isel(member=0)
    assert results.counter__early.values.tolist() == [1, 2, 3, 4, 4]
    assert results.counter__late.values.tolist() == [0, 1, 2, 3, 4]


def test_an_input_keeps_the_attributes_of_the_setup():
    setup = models.create_setup(models.rod, **models.heated_rod(2, cooling__rate=0.25))
    setup.cooling__rate.attrs["source"] = "a gauge"
    assert simulate(study_from_setup(setup, models.rod)).cooling__rate.source == "a gauge"


def test_a_retry_continues_with_objects_helpers_and_random_numbers():
    expected = simulate(rod_study(heating__power=1.0))
    Path("fail").touch()
    model, keys = SimlabModel(models.rod, hooks=[Steps()]), {"checkpoint": {"every_steps": 2}}
    resumed = simulate(rod_study(model=model, keys=keys, heating__power=1.0), "a.zarr")
    assert Path("steps").read_text().endswith("4 5 4 5 6 7 ")
    xr.testing.assert_equal(resumed, expected)


def test_a_longer_clock_continues_and_mends_the_last_snapshot():
    with Steps():
        simulate(rod_study(4, heating__power=1.0), "a.zarr")
        Path("steps").unlink()
        longer = simulate(rod_study(8, heating__power=1.0), "a.zarr")
    assert Path("steps").read_text() == "4 5 6 7 "
    xr.testing.assert_equal(longer, simulate(rod_study(8, heating__power=1.0)))


def test_a_longer_clock_of_dates_continues_too(caplog):
    @xs.process
    class Age:
        days = xs.variable(intent="inout", default=0.0)

        @xs.runtime(args="step_delta")
        def finalize_step(self, length):
            self.days += length / np.timedelta64(1, "D")

    for stop in ("2021-03-01", "2021-05-01"):
        clock = {"start": "2021-01-01", "stop": stop, "step": "1mo"}
        study = Study(model=xs.Model({"age": Age}), clock=clock, outputs=["age__days"])
        results = simulate(study, "a.zarr")
    assert results.age__days[0].values.tolist() == [0, 31, 59, 90, 120]
    assert not caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(("output", "is_harmless"), [("used", True), ("padded", False)])
def test_the_restart_check_tells_leftovers_from_results(output, is_harmless):
    @xs.process
    class Compiled:
        used = xs.variable(intent="out")
        padded = xs.variable(dims="slot", intent="out")

        def run_step(self):
            self.used, self.padded = 1.0, np.array([1.0, np.random.default_rng().random()])

    model, clock = xs.Model({"c": Compiled}), {"stop": 4, "step": 1}
    verdict = check_model(Study(model=model, clock=clock, outputs=[f"c__{output}"]), None, 0)
    assert (verdict.passed, "'c__padded'" in verdict.text) == (False, True)
    assert ("saved outputs are the same" in verdict.text) == is_harmless


def test_start_from_takes_the_state_and_not_the_parameters():
    parameters = {"heat__value": np.ones(6), "cooling__rate": 0.5}
    first = Study(model=models.rod, clock={"values": [0, 1]}, parameters=parameters)
    first = first.replace(outputs={"variables": "heat__value", "at": "end"})
    heat = simulate(first, "a.zarr").heat__value.values
    second = first.replace(
        start_from={"store": "a.zarr", "spin_up": True},
        parameters=parameters | {"cooling__rate": 0.25},
    )
    np.testing.assert_allclose(simulate(second).heat__value, 0.75 * heat + np.arange(6) * 0.05)


def test_unsorted_labels_keep_their_own_values():
    rates = {"low": 0.1, "mid": 0.2, "high": 0.3}
    given = xr.Variable("level", list(rates.values()))
    setup = models.create_setup(models.rod, **models.heated_rod(cooling__rate=given))
    setup = setup.assign_coords(level=list(rates))
    results = simulate(study_from_setup(setup, models.rod, batch_dim="level"))
    for level, rate in rates.items():
        alone = simulate(rod_study(cooling__rate=rate))
        np.testing.assert_array_equal(
            results.heat__value[results.level == level], alone.heat__value
        )


def test_a_stacked_batch_runs_every_combination():
    inputs = {"cooling__rate": ("cooling__rate", [0.1, 0.2]), "heating__power": ("p", [0.0, 1.0])}
    setup = models.create_setup(models.rod, **models.heated_rod(**inputs))
    setup = setup.stack(batch=["cooling__rate", "p"])
    results = simulate(study_from_setup(setup, models.rod, batch_dim="batch"))
    assert results.cooling__rate.values.tolist() == [0.1, 0.1, 0.2, 0.2]
    assert (results.heating__burnt[:, -1] > 0).values.tolist() == [False, True, False, True]


def test_steps_end_where_the_next_begins_on_a_falling_clock():
    @xs.process
    class Span:
        ends = xs.variable(dims="side", intent="out")

        @xs.runtime(args="step_start,step_end")
        def run_step(self, start, end):
            self.ends = np.array([start, end])

    results = simulate(Study(model=xs.Model({"span": Span}), clock={"values": [6, 3, 1, 0]}))
    assert results.span__ends[0, :3].values.tolist() == [[6, 3], [3, 1], [1, 0]]


@pytest.mark.parametrize(("stage", "late"), [("run_step", 2), ("finalize_step", 3)])
def test_after_a_break_nothing_gets_a_later_label(stage, late):
    @xs.runtime_hook(stage)
    def halt(model, context, state):
        return xs.RuntimeSignal.BREAK if context["step"] == 2 else None

    outputs = [
        {"variables": "counter__early", "every": 5},
        {"variables": "counter__late", "at": "end"},
    ]
    model = SimlabModel(models.counter, hooks=[halt])
    results = simulate(Study(model=model, clock=CLOCK, outputs=outputs)).isel(member=0)
    np.testing.assert_array_equal(results.counter__early, [1, np.nan, np.nan])
    assert (results.status, results.end_time, results.counter__late) == (3, 3, late)


def test_a_validator_fails_only_its_member():
    with pytest.warns(RuntimeWarning, match="a rate cannot be negative"):
        results = simulate(rod_study(batch_dim="batch", cooling__rate=("batch", [-1.0, 1.0])))
    assert results.status.values.tolist() == [2, 1]
    unchecked = rod_study(model=SimlabModel(models.rod, validate=None), cooling__rate=-1.0)
    assert simulate(unchecked).status == 1


def test_validate_all_also_checks_what_processes_set():
    @xs.process
    class Spoiler:
        rate = xs.foreign(models.Cooling, "rate", intent="out")

        def initialize(self):
            self.rate = -1.0

    model = models.rod.update_processes({"spoiler": Spoiler})
    study = Study(model=model, clock=CLOCK, parameters={"heat__value": np.ones(6)}, retries=0)
    assert simulate(study).status == 1
    with pytest.raises(EnsembleError, match="a rate cannot be negative"):
        simulate(study.replace(model=SimlabModel(model, validate="all")))


def test_a_static_input_cannot_vary_in_time():
    with pytest.raises(EnsembleError, match="static variable"):
        simulate(rod_study(keys={"retries": 0}, rod__cells=("clock", [6] * 9)))


def test_members_with_different_grids():
    model = models.rod.drop_processes(["heat", "cooling"])
    study = Study(model=model, clock=CLOCK, sweep={"rod__cells": [2, 3]}, retries=0)
    with pytest.warns(RuntimeWarning, match="labels for 'x' differ"):
        simulate(study)
    results = simulate(study.replace(model=SimlabModel(model, varying_indexes=["x"])))
    np.testing.assert_array_equal(results.x, [[0, 0.5, np.nan], [0, 0.5, 1]])


def test_global_random_numbers_belong_to_the_member():
    @xs.process
    class Noise:
        value = xs.variable(intent="out")

        def run_step(self):
            self.value = np.random.rand()

    study = Study(model=xs.Model({"noise": Noise}), clock=CLOCK, replicates=2)
    first, again = simulate(study).noise__value, simulate(study).noise__value
    xr.testing.assert_equal(first, again)
    assert (first[0] != first[1]).all()


def test_encodings_reach_the_store():
    from numcodecs import Zlib

    encoding = {"heat__value": {"dtype": "f4", "compressor": Zlib(), "order": "F"}}
    simulate(rod_study(keys={"encoding": encoding}), "a.zarr")
    array = zarr.open_array("a.zarr/heat__value")
    assert array.dtype == np.float32
    assert "gzip" in str(array.compressors).lower()


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda: study_from_setup(xr.Dataset(), models.rod), "no master clock"),
        (lambda: rod_study(batch_dim="bach", cooling__rate=("batch", [1.0])), "mean 'batch'"),
        (lambda: rod_study(model=models.Rod), "needs an xsimlab.Model"),
        (lambda: rod_study(model=SimlabModel(models.rod, hooks=[print])), "no hook"),
        (lambda: simulate(rod_study(cooling__rate=("batch", [1.0, 2.0]))), "batch"),
        (lambda: simulate(Study(model=models.Rod)), "one xarray-simlab process"),
    ],
)
def test_refusals(convert, message):
    with pytest.raises(InputError, match=message):
        convert()


@pytest.mark.slow
def test_a_model_in_a_script_is_cached_until_it_is_edited():
    pages = examples("xarray-simlab.md")
    script = pages["decay.py"] + pages["convert.py"].replace("from decay import model\n", "")

    def run(text, hash_seed):
        Path("script.py").write_text(text)
        environment = os.environ | {"PYTHONHASHSEED": hash_seed, "PYTHONPATH": str(ROOT)}
        command = [sys.executable, "script.py"]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    first, again = run(script, "1"), run(script, "2")
    assert (first.returncode, again.returncode) == (0, 0), first.stderr + again.stderr
    assert first.stdout == "[0.81 0.64]\n"
    assert "the code of Decay" in run(script.replace("-=", "+="), "1").stderr
