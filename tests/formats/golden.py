"""Writing golden files, once, with the release that introduces what they hold.

`python tests/formats/golden.py stores PROJECT ARCHIVE` packs a copy of a folder of `projects/`, a
store for each of its studies, and in continued.json what that release made of each store next.
`python tests/formats/golden.py exports STORES ARCHIVE` packs the `EXPORTS` of such an archive.

Three keys in a project's studies.yaml are for this module:

- `first`: settings for an earlier run, whose differences the study's own run accepts.
- `killed_after`: a pattern. The store is kept as it was after the first such file was written.
- `then`: the settings with which the store is continued.

The first release runs this module too, so what it lacks is imported only where it is used.
"""

import contextlib
import json
import operator
import os
import runpy
import shutil
import sys
import tarfile
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from unittest import mock

import numpy as np
import xarray as xr
import yaml

from prefect_ensemble import Study, open_results, simulate
from prefect_ensemble.cli import main
from prefect_ensemble.cluster import jobs
from prefect_ensemble.graph import load_graph

SPREAD = ["--variables", "level", "--quantiles", "0.25,0.5", "--exceeds", "1"]
EXPORTS = {
    "kinds": {
        "composed.nc": [],
        "composed.zarr": [],
        "text_input.nc": [],
        "text_input.csv": ["--variables", "discharge"],
        "text_input.parquet": ["--variables", "discharge"],
        "scores.nc": [],
        "scores.csv": ["--variables", "site__level__rmse"],
    },
    "additions": {
        "statistics.nc": [],
        "kalman.nc": SPREAD,
        "kalman.zarr": SPREAD,
        "kalman.csv": SPREAD,
        "kalman.parquet": SPREAD,
    },
}
"""For each archive, the options of each export, which is named after its store."""


def studies_in(folder):
    return yaml.safe_load((folder / "studies.yaml").read_text())


def study_of(folder, name, stage=None):
    """`stage` is "first" or "then"."""
    keys, file = studies_in(folder)[name], folder / f"{name}.yaml"
    own = {key: keys.pop(key, ()) for key in ("first", "killed_after", "then")}
    file.write_text(yaml.safe_dump(keys))
    study = Study.from_file(file, own[stage] if stage else ())
    if study.model == "script.py":
        script = runpy.run_path(str(folder / "script.py"), run_name="__main__")
        return study.replace(model=script["model"])
    return study


def numbers_in(store):
    results = open_results(store, decode_times=False)
    return {k: v.values.tolist() for k, v in results.variables.items() if v.dtype.kind in "biuf"}


def unpack(archive, folder):
    with tarfile.open(archive) as packed:
        packed.extractall(folder, filter="data")
    return folder


def assert_as_the_release_continued(folder, name):
    expected = json.loads((folder / "continued.json").read_text())[name]
    found = numbers_in(folder / f"{name}.zarr")
    for variable, values in expected.items():
        np.testing.assert_allclose(
            found[variable], values, rtol=1e-12, atol=1e-14, err_msg=variable
        )


def export(folder, name, options, into):
    store = folder / f"{Path(name).stem}.zarr"
    assert main(["export", str(store), str(into / name), "--with-source", *options]) == 0
    return into / name


def sample_posterior(study):
    from prefect_ensemble.analysis.runner import AnalysisRunner
    from prefect_ensemble.analysis.search.posterior.inference import Inference

    return Inference(study).run(AnalysisRunner())


def run_calibration(study):
    from prefect_ensemble.analysis.runner import AnalysisRunner
    from prefect_ensemble.analysis.search.calibration import Calibrator

    return Calibrator(study).run(AnalysisRunner())


def _compute(folder, name, stage=None, **options):
    study = study_of(folder, name, stage)
    if study.calibrate:
        run_calibration(study)
    elif "posterior" in study.model_fields_set:
        sample_posterior(study)
    else:
        simulate(study, folder / f"{name}.zarr", **options)
    (folder / f"{name}.yaml").unlink()


@contextlib.contextmanager
def _as_if_killed(folder, pattern):
    """Less the locks, which name this machine."""
    from prefect_ensemble.store.volumes.folder import FolderVolume

    put, kept = FolderVolume.put, folder.with_name("killed")

    def put_and_copy(volume, key, *arguments):
        put(volume, key, *arguments)
        if fnmatch(key, pattern) and not kept.exists():
            shutil.copytree(folder, kept, ignore=shutil.ignore_patterns("*.lock"))

    with mock.patch.object(FolderVolume, "put", put_and_copy):
        yield
    shutil.rmtree(folder)
    kept.rename(folder)


def _write_job(folder):
    """Less the scripts and links, which hold paths of this machine."""
    os.environ["PREFECT_ENSEMBLE_JOBS_FOLDER"] = str(folder.parent / "jobs")
    options = jobs.JobOptions(queue_system="local", log_folder=tempfile.gettempdir())
    job = jobs.submit_function(operator.mul, [6, 7], options=options)
    jobs.wait(job)
    kept = shutil.ignore_patterns("script", "messages")
    shutil.copytree(job.folder, folder / "jobs/local/records/product", ignore=kept)


def _anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return None if entry.name.endswith(("__pycache__", ".png")) else entry


def _pack(folder, archive):
    for file in folder.rglob("*.json"):
        file.write_text(file.read_text().replace(str(folder), "/project"))
    with tarfile.open(archive, "x:gz") as packed:
        packed.add(folder, ".", filter=_anonymous)


def _write_inputs_of_kinds(folder):
    rain = xr.DataArray([1.0, 0.0, 2.5, 4.0], {"time": np.arange(4)}, name="rain")
    rain.to_netcdf(folder / "rain.nc", engine="scipy")
    load_graph(folder / "contacts.txt", folder / "contacts", directed=False)
    _write_job(folder)


def write_stores(project, archive, scratch):
    folder, continued = shutil.copytree(project, scratch / "project"), {}
    if project.name == "kinds":
        _write_inputs_of_kinds(folder)
    for name, keys in studies_in(folder).items():
        if "first" in keys:
            _compute(folder, name, "first")
        pattern = keys.get("killed_after")
        with _as_if_killed(folder, pattern) if pattern else contextlib.nullcontext():
            _compute(folder, name, accept_change="first" in keys)
    for name in studies_in(folder):
        _compute(copy := shutil.copytree(folder, scratch / name, symlinks=True), name, "then")
        continued[name] = numbers_in(copy / f"{name}.zarr")
    (folder / "continued.json").write_text(json.dumps(continued))
    _pack(folder, archive)


def write_exports(stores, archive, scratch):
    folder, exports = unpack(stores, scratch / "project"), scratch / "exports"
    exports.mkdir()
    for name, options in EXPORTS[stores.name.removesuffix(".tar.gz")].items():
        export(folder, name, options, exports)
    _pack(exports, archive)


if __name__ == "__main__":
    write = {"stores": write_stores, "exports": write_exports}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(sys.argv[2]), Path(sys.argv[3]), Path(scratch).resolve())
