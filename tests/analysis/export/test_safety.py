"""The file appears only when whole, has one writer at a time, and takes bounded memory."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import EnsembleError, InputError, Study
from prefect_ensemble.analysis.export import source as export_source
from prefect_ensemble.analysis.export import workers as export_workers
from prefect_ensemble.analysis.export.netcdf.writer import sole_writer
from prefect_ensemble.analysis.export.request import Export
from prefect_ensemble.analysis.export.workers import Workers
from prefect_ensemble.runtime.executors.processes import ProcessExecutor
from prefect_ensemble.runtime.parts import PartLostError, map_parts
from tests.analysis.export.models import Sheet
from tests.support import run, walk

pytestmark = pytest.mark.xdist_group("export")


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["nc", "zarr", "csv", "parquet"])
def test_a_failed_export_leaves_the_old_file(stores, executor, tmp_path, ending):
    store, folder = shutil.copytree(stores["whole"], tmp_path / "store"), tmp_path / "exports"
    out = folder / f"out.{ending}"
    seen = []
    Export(store, out, variables="mass").write(progress=lambda _: seen.append(out.exists()))
    assert seen and not any(seen)

    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    (store / "mass/c/2/1").unlink()
    with pytest.raises(EnsembleError, match=r"mass/c/2/1 .* missing.*verify --repair"):
        Export(store, out, variables="mass", overwrite=True).write(executor)
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before
    Export(store, out, variables="count", overwrite=True).write()
    assert list(folder.iterdir()) == [out]


def test_what_a_killed_export_left_is_removed(stores, tmp_path):
    (tmp_path / ".out.nc.partial/token").mkdir(parents=True)
    (tmp_path / ".out.nc.partial/token/draft").write_text("half")
    out = Export(stores["whole"], tmp_path / "out.nc").write()
    assert list(tmp_path.iterdir()) == [out]


def test_two_exports_do_not_share_a_file(stores, tmp_path):
    first, second = (Export(stores["whole"], tmp_path / "out.csv") for _ in range(2))

    def meanwhile(share):
        with pytest.raises(InputError, match="Another export"):
            second.write()

    assert first.write(progress=meanwhile).exists()


def test_a_store_that_is_replaced_meanwhile(tmp_path):
    run(walk(2), tmp_path / "store")
    export = Export(tmp_path / "store", tmp_path / "out.nc", variables="position")
    run(walk(2, seed=1), tmp_path / "store", overwrite=True)
    with pytest.raises(EnsembleError, match="A run changed"):
        export.write()
    assert not export.out.exists()


def test_a_worker_that_cannot_see_the_store(stores, executor, tmp_path):
    export = Export(shutil.copytree(stores["whole"], tmp_path / "store"), tmp_path / "out.csv")
    shutil.rmtree(tmp_path / "store")
    with pytest.raises(EnsembleError, match="shared storage"):
        export.write(executor)


@pytest.mark.slow
@pytest.mark.parametrize("options", ["out.csv", "out.nc", "out.nc --engine scipy"])
def test_no_room_for_the_file(stores, tmp_path, options):
    resource = pytest.importorskip("resource")
    command = [sys.executable, "-m", "prefect_ensemble", "export", stores["whole"]]
    done = subprocess.run(
        command + options.split(),
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert done.returncode == 1
    assert "has room" in done.stderr and "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_the_lock_holds_across_processes(executor, tmp_path):
    def count_up(path):
        for _ in range(200):
            with sole_writer(path):
                path.write_text(str(int(path.read_text()) + 1))
        return os.getpid()

    (tmp_path / "count").write_text("0")
    assert len(set(map_parts(executor, count_up, [tmp_path / "count"] * 2, 1))) == 2
    assert (tmp_path / "count").read_text() == "400"


def test_a_worker_that_dies_at_the_file_fails_the_export(executor, tmp_path):
    def die(path):
        with sole_writer(path):
            os._exit(1)

    with pytest.raises(PartLostError), Workers(executor, print) as workers:
        list(workers.map(die, [tmp_path / "draft"]))
    # Where Dask runs the task again by itself, the next writer notices.
    with pytest.raises(EnsembleError, match="did not finish"), sole_writer(tmp_path / "draft"):
        pass


@pytest.mark.parametrize("ending", ["nc", "zarr"])
def test_workers_that_cannot_see_the_file(stores, tmp_path, monkeypatch, ending):
    copy = export_workers._copy

    def copy_on_another_machine(job):
        hidden = (tmp_path / "exports").rename(tmp_path / "hidden")
        try:
            return copy(job)
        finally:
            hidden.rename(tmp_path / "exports")

    monkeypatch.setattr(export_workers, "_copy", copy_on_another_machine)
    out = Export(stores["whole"], tmp_path / f"exports/out.{ending}", variables="count").write()
    np.testing.assert_array_equal(xr.load_dataset(out)["count"], [range(5)] * 5)


@pytest.fixture(scope="module")
def large_store(tmp_path_factory):
    """128 MB of values."""
    store = tmp_path_factory.mktemp("large") / "store"
    run(Study(model=Sheet, clock={"stop": 39, "step": 1}, sweep={"level": [0, 1, 2, 3]}), store)
    return store


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "engine, format",
    [("netcdf4", "NETCDF3"), ("h5netcdf", "NETCDF4"), ("scipy", "NETCDF3"), (None, "ZARR3")],
)
@pytest.mark.slow
def test_memory_is_bounded(large_store, tmp_path, monkeypatch, engine, format):
    def peak(reset=False):
        if reset:
            Path("/proc/self/clear_refs").write_text("5")
        return 1000 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    monkeypatch.setattr(export_source, "PIECE_BYTES", 4_000_000)
    export = Export(large_store, tmp_path / "out", engine=engine, format=format)

    def import_libraries(_):
        for name in ("netCDF4", "h5netcdf", "zarr", "scipy.io", Export.__module__):
            __import__(name)
        return peak(reset=True)

    with ProcessExecutor(1) as worker:
        before = *map_parts(worker, import_libraries, [None], 1), peak(reset=True)
        export.write(worker)
        after = *map_parts(worker, peak, [False], 1), peak()
    assert max(np.subtract(after, before)) < 60e6
    with xr.open_dataset(export.out, engine=engine or "zarr") as found:
        np.testing.assert_array_equal(found.height[:, :, -1, -1], np.add.outer(range(4), range(40)))
    shutil.rmtree(tmp_path)


def test_results_do_not_pile_up_before_a_slow_writer(executor, tmp_path):
    with Workers(executor, lambda _: None) as workers:
        made = workers.map(Path.touch, [tmp_path / str(n) for n in range(20)])
        ahead = [len(list(tmp_path.iterdir())) - taken for taken, _ in enumerate(made)]
    assert max(ahead) <= 6
