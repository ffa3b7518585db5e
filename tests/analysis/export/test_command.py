"""The command and the task."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from distributed import LocalCluster, get_task_stream
from prefect import flow

from prefect_ensemble import InputError, Study, open_results, simulate
from prefect_ensemble.analysis.export.request import Export
from prefect_ensemble.cli import main
from prefect_ensemble.tasks import EnsembleTaskRunner
from prefect_ensemble.tasks.export import export_results
from tests.support import contents, run

pytestmark = pytest.mark.xdist_group("export")


@pytest.fixture
def sir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = Study(model="sir", clock={"stop": 20, "step": 1}, sweep={"beta": [0.2, 0.3, 0.4]})
    run(study, "sir.zarr")
    return study


def test_the_commands_options_reach_each_format(sir):
    for words in (
        "sir.nc",
        "old.nc --format NETCDF3_CLASSIC --members 0-1",
        "series.zarr --format ZARR2 --chunks member=1,time=-1",
        "infected.csv --variables infected --where beta=0.3",
    ):
        assert main(["export", "sir.zarr", *words.split()]) == 0
    np.testing.assert_array_equal(xr.load_dataset("sir.nc").infected, simulate(sir).infected)
    assert xr.load_dataset("old.nc", engine="scipy").sizes["member"] == 2
    assert xr.open_zarr("series.zarr", zarr_format=2).infected.encoding["chunks"] == (1, 21)
    first_rows = Path("infected.csv").read_text().splitlines()[:2]
    assert first_rows == ["member,time,beta,replicate,status,infected", "1,0.0,0.3,0,1,1.0"]


@pytest.mark.parametrize("is_submitted", [False, True])
@pytest.mark.slow
def test_the_task_works_on_the_flows_cluster(stores, client, tmp_path, prefect_api, is_submitted):
    @flow(task_runner=EnsembleTaskRunner(address=client.scheduler.address))
    def exporting():
        arguments = stores["whole"], tmp_path / "out.nc"
        if is_submitted:
            return export_results.submit(*arguments, variables=["count"]).result()
        return export_results(*arguments, variables=["count"])

    with get_task_stream(client) as stream:
        out = exporting()
    np.testing.assert_array_equal(xr.load_dataset(out)["count"], [range(5)] * 5)
    assert sum(task["key"].startswith("run_in_child-") for task in stream.data) > 1


@pytest.mark.slow
def test_the_task_gets_workers_from_a_cluster_that_adapts(stores, tmp_path, prefect_api):
    empty = {"n_workers": 0, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    runner = EnsembleTaskRunner(
        cluster_class=LocalCluster, cluster_kwargs=empty, adapt_kwargs={"maximum": 1}
    )

    @flow(task_runner=runner)
    def exporting():
        return export_results(stores["whole"], tmp_path / "out.nc", variables=["count"])

    np.testing.assert_array_equal(xr.load_dataset(exporting())["count"], [range(5)] * 5)


@pytest.mark.slow
def test_the_task_refuses_as_the_command_does(stores, tmp_path, prefect_api):
    with pytest.raises(InputError, match="Did you mean 'mass'"):
        export_results(stores["whole"], tmp_path / "out.nc", variables=["mas"])


@pytest.mark.slow
def test_the_command_on_a_running_scheduler(stores, client, tmp_path, capsys):
    out = tmp_path / "out.nc"
    words = [stores["gaps"], out, "--address", client.scheduler.address, "--json"]
    assert main(["export", *map(str, words)]) == 0
    printed = capsys.readouterr()
    summary = {"out": str(out), "format": "NETCDF4", "members": 5, "finished": 4}
    assert json.loads(printed.out) == summary
    assert "Members without results: 1" in printed.err


@pytest.mark.parametrize(
    "selection, members",
    [
        ({"members": "4, 0-1,1"}, [0, 1, 4]),
        ({"members": np.array([3, 2])}, [2, 3]),
        ({"members": {3, 0}}, [0, 3]),
        ({"members": range(1, 5, 3)}, [1, 4]),
        ({"where": {"status": "done"}}, [0, 3, 4]),
        ({"where": {"rate": ["0", 3], "status": ["stopped", "pending"]}}, [2]),
    ],
)
def test_selections(stores, tmp_path, selection, members):
    out = Export(stores["gaps"], tmp_path / "out.nc", variables="mass", **selection).write()
    found = xr.load_dataset(out)
    assert (list(found.data_vars), list(found.member)) == (["mass"], members)
    np.testing.assert_array_equal(found.mass, open_results(stores["gaps"]).mass[members])


@pytest.mark.parametrize(
    "words, message",
    [
        ("out.txt", "does not tell the format"),
        ("out.nc --format netcfd4", "Did you mean 'NETCDF4'"),
        ("out.nc --engine h5netcdf --format netcdf3", "Use scipy or netcdf4"),
        ("out.nc --engine hdf", "there is no 'hdf'"),
        ("out.csv --engine scipy", "engine is for NetCDF"),
        ("out.nc --chunks time=2", "are for Zarr"),
        ("out.zarr --chunks tim=2", "Did you mean 'time'"),
        ("out.zarr --chunks time=0", "1 or more"),
        ("out.zarr --chunks time", "Write as in"),
        ("out.nc --variables infectd", "Did you mean 'infected'"),
        ("out.nc --members 1-3", "has members 0 to 2"),
        ("out.nc --members one", "no member's number"),
        ("out.nc --where beta=0.25", "Choose from: 0.2, 0.3, 0.4"),
        ("out.nc --where gamma=0.2", "does not vary"),
        ("out.nc --where beta", "has no value"),
        ("out.nc --where status=failed", "No member meets"),
        ("out.nc --workers 0", "workers"),
        ("s3://bucket/out.nc", "not a URL"),
        ("thesis/notes.csv", "replace it with --overwrite"),
        ("thesis/notes.csv/out.nc", "cannot be written"),
        ("thesis --format zarr --overwrite", "is not a Zarr store"),
        ("thesis --format csv --overwrite", "is not a file"),
        ("sir.zarr --overwrite", "is a study's store"),
        ("sir.zarr/out.nc", "is a study's store"),
    ],
)
def test_refusals_change_nothing(sir, tmp_path, capsys, words, message):
    Path("thesis").mkdir()
    Path("thesis/notes.csv").write_text("years of work")
    before = contents(tmp_path)
    assert main(["export", "sir.zarr", *words.split()]) == 2
    assert message in capsys.readouterr().err
    assert contents(tmp_path) == before
