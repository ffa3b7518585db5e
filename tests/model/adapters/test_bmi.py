import ctypes
import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import BmiModel, InputError, Study, simulate
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.model.adapters.bmi.variables import describe_outputs, empty_value
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import locate
from prefect_ensemble.study.experiment import prepare
from tests.conftest import require
from tests.model.adapters.conftest import examples


@pytest.fixture
def bucket():
    """A class that no module holds, so that finding its outputs imports nothing more."""

    class Bucket:
        def initialize(self, path):
            self.time, self.inflow = 100.0, 0.0
            vars(self).update(json.loads(Path(path).read_text()))

        def update(self):
            self.level += self.inflow * self.dt
            self.time += self.dt

        def update_until(self, time):
            while self.time < time:
                self.update()

        def finalize(self):
            self.level = np.nan

        def get_value(self, name, destination):
            destination[:] = self.level

        def set_value(self, name, values):
            setattr(self, name, values[0])

        def get_input_var_names(self):
            return ("inflow", "level")

        def get_output_var_names(self):
            return ("level",)

        def get_current_time(self):
            return self.time

        def get_time_step(self):
            return self.dt

        def get_var_nbytes(self, name):
            return 8

        get_var_itemsize = get_var_nbytes

        def get_var_type(self, name):
            return "float64"

        def get_var_units(self, name):
            return "m"

    Path("bucket.json").write_text('{"level": 1.0, "dt": {{ dt }}}')

    def declare(**options):
        options = {"inputs": {"rain": "inflow"}, "parameters": {"dt": 0.1, "rain": 1.0}} | options
        return BmiModel(Bucket, config="bucket.json", folder=Path.cwd(), **options)

    return declare


def clock(stop, step=1):
    return {"start": 0, "stop": stop, "step": step}


def test_forcing_is_set_before_each_step(bucket):
    rain = xr.DataArray([1.0, 0.0, 5.0], {"time": [0, 1, 2]})
    results = simulate(Study(model=bucket(), clock=clock(3), parameters={"rain": rain}))
    np.testing.assert_allclose(results.level[0], [1, 2, 2, 7])
    assert results.level.units == "m"


def test_end_only_outputs_are_read_before_finalize(bucket):
    outputs = {"variables": "level", "at": "end"}
    results = simulate(Study(model=bucket(), clock=clock(2), outputs=outputs))
    np.testing.assert_allclose(results.level, [3])


def test_without_checkpoints_members_restart_and_the_user_is_told(bucket, caplog):
    study = Study(model=bucket(), clock=clock(2))
    simulate(study, "a.zarr")
    results = simulate(study.replace(clock=clock(4)), "a.zarr")
    np.testing.assert_allclose(results.level[0], [1, 2, 3, 4, 5])
    assert "cannot be checkpointed" in caplog.text


def test_an_initial_value_is_not_set_again_after_a_checkpoint(bucket, caplog):
    model = bucket(inputs={"rain": "inflow", "first": "level"}, checkpointable=True)
    study = Study(model=model, clock=clock(2), parameters={"first": 10})
    simulate(study, "a.zarr")
    results = simulate(study.replace(clock=clock(4)), "a.zarr")
    np.testing.assert_allclose(results.level[0], [10, 11, 12, 13, 14])
    assert not caplog.text


def test_a_template_cannot_follow_forcing(bucket):
    steps = xr.DataArray([0.1, 0.5], {"time": [0, 1]})
    with pytest.raises(EnsembleError, match=r"(?s)before it began.*filled in only once"):
        simulate(Study(model=bucket(), clock=clock(2), parameters={"dt": steps}, retries=0))


def test_members_that_share_their_noise_keep_separate_folders(bucket):
    model = bucket(keep_in="runs")
    simulate(Study(model=model, clock=clock(1), sweep={"rain": [1, 2]}, noise="common"))
    kept = [json.loads(path.read_text()) for path in Path("runs").glob("*/member.json")]
    assert {each["rain"] for each in kept} == {1, 2}


def test_a_model_that_overshoots_a_label_fails(bucket):
    with pytest.raises(EnsembleError, match="cannot land on 101"):
        simulate(Study(model=bucket(), clock=clock(2), parameters={"dt": 0.3}, retries=0))


def test_a_rectilinear_grid_gives_labels(bucket):
    class Sheet(bucket().component):
        level = np.arange(6.0)

        def get_var_nbytes(self, name):
            return 48

        def get_var_grid(self, name):
            return 3

        def get_grid_type(self, grid):
            return "rectilinear"

        def get_grid_rank(self, grid):
            return 2

        def get_grid_shape(self, grid, shape):
            shape[:] = 2, 3

        def get_grid_y(self, grid, y):
            y[:] = 5, 7

        def get_grid_x(self, grid, x):
            x[:] = 0, 1, 4

    Path("sheet.json").write_text('{"dt": 1}')
    model = BmiModel(Sheet, config="sheet.json", folder=Path.cwd())
    outputs = {"variables": "level", "at": 0}
    results = simulate(Study(model=model, clock=clock(1), outputs=outputs))
    assert results.level.sel(y=7, x=1) == 4

    model = BmiModel(Sheet, config="sheet.json", inputs={"first": "level"}, folder=Path.cwd())
    across = {"first": np.ones((3, 2))}
    with pytest.raises(InputError, match=r"shape \(3, 2\), but its grid has \(2, 3\)"):
        simulate(Study(model=model, clock=clock(1), parameters=across, retries=0))


def test_refusals(bucket):
    with pytest.raises(InputError, match="needs its configuration"):
        simulate(Study(model=bucket().component))
    with pytest.raises(InputError, match=r"no input 'inflo'\. Did you mean 'inflow'"):
        simulate(Study(model=bucket(inputs={"rain": "inflo"}), clock=clock(1), retries=0))


@pytest.mark.slow
def test_landlab_through_its_wrapper_equals_landlab_alone(caplog):
    try:
        from landlab import RasterModelGrid
        from landlab.components import LinearDiffuser
    except ImportError:
        require(False, "landlab")
    for name, text in examples("other-models.md").items():
        Path(name).write_text(text)
    hill = np.random.default_rng(0).random((5, 7))
    study = Study.from_file("hill.yaml").replace(parameters={"surface": hill})
    simulate(study.replace(clock=clock(50, 25)), "a.zarr")
    results = simulate(study, "a.zarr", grid=True)
    assert not caplog.text
    assert results.topographic__elevation.dims == ("diffusivity", "time", "y", "x")
    assert results.x.values.tolist() == list(range(0, 70, 10))
    for diffusivity in (0.1, 0.2):
        grid = RasterModelGrid((5, 7), xy_spacing=10.0)
        elevation = grid.add_field("topographic__elevation", hill.flatten(), at="node")
        component = LinearDiffuser(grid, linear_diffusivity=diffusivity)
        for dt in [10.0, 10.0, 5.0] * 4:
            component.run_one_step(dt)
        last = results.sel(diffusivity=diffusivity, time=100)
        np.testing.assert_array_equal(last.topographic__elevation, elevation.reshape(5, 7))
        np.testing.assert_array_equal(
            last.topographic__gradient, grid.at_link["topographic__gradient"]
        )


@pytest.mark.parametrize(
    ("units", "keys", "elapsed"),
    [
        ("s", {"start": "2012-01-01", "stop": "2012-01-02", "step": "1d"}, 86400),
        ("hours since 2000-01-01", {"stop": 1, "step": 1, "unit": "d"}, 24),
        ("s", {"stop": 12, "step": 12}, 12),
    ],
)
def test_the_clock_is_converted_to_the_models_unit(bucket, units, keys, elapsed):
    model = bucket(parameters={"dt": 12, "rain": 1.0})
    model.component.get_time_units = lambda self: units
    assert simulate(Study(model=model, clock=keys)).level[0, -1] == 1 + elapsed


@pytest.mark.parametrize("unit", ["s", "min"])
def test_a_store_from_before_units_were_converted_is_not_served(bucket, tmp_path, unit):
    model, store = bucket(parameters={"dt": 12, "rain": 1.0}), tmp_path / "s.zarr"
    model.component.get_time_units = lambda self: "s"
    study = Study(model=model, clock={"stop": 12, "step": 12, "unit": unit})
    simulate(study, store)
    with Lease(locate(store)) as writer:
        read_catalog(writer.place).but(watched=None, behaviour=None).publish(writer)
    if unit == "s":
        assert simulate(study, store).level[0, -1] == 13
    else:
        with pytest.raises(InputError, match="unit of time, which is not the clock's"):
            simulate(study, store, accept_change=True)


def test_a_unit_of_time_that_cannot_be_converted_is_refused(bucket):
    model = bucket()
    model.component.get_time_units = lambda self: "generations"
    with pytest.raises(EnsembleError, match="unit of time is 'generations'"):
        simulate(Study(model=model, clock={**clock(1), "unit": "d"}, retries=0))


def with_gauge(model):
    """At time 1 the level is 1 + rain, with a mean of 3 and the variance of the gauge."""
    seen = xr.DataArray([5.0], {"time": [1]})
    return Study(
        model=model,
        clock=clock(2),
        sweep={"rain": [1, 2, 3]},
        validation={"name": "gauge", "data": seen, "compare": "level", "error": {"normal": 1}},
        assimilate={"observations": "gauge", "update": ["level", "rain"]},
    )


def test_a_filter_updates_the_model_through_set_value(bucket):
    level = simulate(with_gauge(bucket(checkpointable=True))).level.values
    anomalies = np.array([-1, 0, 1]) / 2**0.5
    np.testing.assert_allclose(level[:, 1], 4 + anomalies)
    np.testing.assert_allclose(level[:, 2], (4 + anomalies) + (3 + anomalies))


def test_a_filter_cannot_update_what_is_no_input(bucket):
    model = bucket(checkpointable=True)
    model.component.get_input_var_names = lambda _: ("inflow",)
    with pytest.raises(InputError, match="'level' cannot be updated: it is not an input"):
        prepare(with_gauge(model))


class Library:
    """Like a thin wrapper around compiled code, it copies bytes, and cannot give all it lists."""

    kind, held = "double", np.array([1.0, 2.0, 3.0])

    def initialize(self, path):
        self.time = 0

    def update(self):
        self.time += 1

    def finalize(self):
        pass

    def get_current_time(self):
        return self.time

    def get_time_step(self):
        return 1

    def get_output_var_names(self):
        return "AQUIFER/HEAD", "SOLVER/HANDLE"

    def get_var_type(self, name):
        return self.kind

    def get_var_itemsize(self, name):
        if name != "AQUIFER/HEAD":
            raise RuntimeError("it has no memory")
        return self.held.itemsize

    def get_var_nbytes(self, name):
        return self.held.nbytes

    def get_value(self, name, destination):
        destination.view(np.uint8)[:] = self.held.view(np.uint8)


def run_library(outputs, **attributes):
    Path("empty.cfg").touch()
    model = BmiModel(type("Own", (Library,), attributes), config="empty.cfg", folder=Path.cwd())
    return simulate(Study(model=model, clock=clock(1), outputs=outputs, retries=0))


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        ("float", "f4"),
        ("real", "f4"),
        ("real(kind=8)", "f8"),
        ("DOUBLE (3)", "f8"),
        ("double precision", "f8"),
        ("int", "i4"),
        ("INTEGER (3)", "i4"),
        ("unsigned short", "u2"),
        ("float64", "f8"),
    ],
)
def test_types_by_the_names_of_c_and_fortran(kind, dtype):
    model = type("Own", (Library,), {"kind": kind, "held": np.zeros(3, dtype)})()
    assert empty_value(model, "AQUIFER/HEAD").dtype == dtype


@pytest.mark.slow
def test_a_model_is_asked_only_about_what_the_study_saves():
    results = run_library(["AQUIFER_HEAD"], kind="float", held=np.float32([1, 2, 3]))
    assert results.AQUIFER_HEAD.dims[-1] == "AQUIFER_HEAD_item"
    assert results.AQUIFER_HEAD.values[0, -1].tolist() == [1, 2, 3]
    with pytest.raises(InputError, match=r"asked about SOLVER/HANDLE\. List the study's outputs"):
        run_library([])
    with pytest.raises(InputError, match=r"no variable 'AQUIFER_HAED'.*'AQUIFER_HEAD'"):
        run_library(["AQUIFER_HAED"])


def test_the_edges_of_cells_are_taken_for_what_they_are():
    class Gridded(Library):
        def get_var_grid(self, name):
            return 1

        def get_grid_type(self, grid):
            return {1: "rectilinear"}[grid]

        def get_grid_rank(self, grid):
            return 1

        def get_grid_shape(self, grid, shape):
            shape[:] = 3

        def get_grid_x(self, grid, x):
            edges = np.array([0.0, 10, 20, 40])
            ctypes.memmove(x.ctypes.data, edges.ctypes.data, edges.nbytes)

    assert describe_outputs(Gridded(), ["AQUIFER_HEAD"])[1]["x"].tolist() == [5, 15, 30]
