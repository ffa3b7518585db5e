"""Writing the golden files of a format: `python tests/formats/golden.py ARCHIVE.tar.gz`

Run it once, with the release that introduces the format. The archive holds a copy of `project/`, a
store for each of its studies, and in continued.json what that release made of each store next.
"""

import json
import operator
import os
import runpy
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
import yaml

from prefect_ensemble import Study, open_results, simulate
from prefect_ensemble.cluster import jobs
from prefect_ensemble.graph import load_graph


def study_of(folder, name, continued=False):
    keys = yaml.safe_load((folder / "studies.yaml").read_text())[name]
    settings, file = keys.pop("then"), folder / f"{name}.yaml"
    file.write_text(yaml.safe_dump(keys))
    study = Study.from_file(file, settings if continued else ())
    if study.model == "script.py":
        script = runpy.run_path(str(folder / "script.py"), run_name="__main__")
        return study.replace(model=script["model"])
    return study


def numbers_in(store):
    results = open_results(store, decode_times=False)
    return {k: v.values.tolist() for k, v in results.variables.items() if v.dtype.kind in "biuf"}


def _compute(folder, name, continued=False):
    from prefect_ensemble.flows import calibrate

    study, store = study_of(folder, name, continued), folder / f"{name}.zarr"
    calibrate(study) if study.calibrate else simulate(study, store)
    (folder / f"{name}.yaml").unlink()
    return numbers_in(store)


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


def write(archive, scratch):
    folder = shutil.copytree(Path(__file__).with_name("project"), scratch / "project")
    rain = xr.DataArray([1.0, 0.0, 2.5, 4.0], {"time": np.arange(4)}, name="rain")
    rain.to_netcdf(folder / "rain.nc", engine="scipy")
    load_graph(folder / "contacts.txt", folder / "contacts", directed=False)
    _write_job(folder)
    names = list(yaml.safe_load((folder / "studies.yaml").read_text()))
    for name in names:
        _compute(folder, name)
    continued = {
        name: _compute(shutil.copytree(folder, scratch / name, symlinks=True), name, continued=True)
        for name in names
    }
    (folder / "continued.json").write_text(json.dumps(continued))
    with tarfile.open(archive, "x:gz") as packed:
        packed.add(folder, ".", filter=_anonymous)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(sys.argv[1], Path(scratch))
