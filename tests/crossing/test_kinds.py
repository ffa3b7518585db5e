"""Each kind of model with each feature.

Every model in `project/` is the same leaking tank, which after t days holds
start * (1 - leak) ** t. With these values that is exact in floating point.
"""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml
from distributed import LocalCluster
from scipy import stats

from prefect_ensemble import InputError, Study, open_results, simulate
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.search.posterior.inference import Inference
from prefect_ensemble.cli import main
from prefect_ensemble.flows import study_flow
from tests.conftest import ROOT
from tests.crossing.diary import keep_diary
from tests.support import contents

pytestmark = pytest.mark.xdist_group("crossing")

DAYS = 6
SIMULATE = """
import os, pathlib, sys
from prefect_ensemble import simulate
from tests.crossing.diary import keep_diary
keep_diary(setattr, pathlib.Path(sys.argv[1]).parent)
os.environ["FATAL"] = f"0.5 5 {os.getpid()}"
simulate(*sys.argv[1:])
"""


@dataclass(frozen=True)
class Kind:
    model: str
    has_clock: bool = True
    has_checkpoints: bool = True
    leak: str = "leak"
    start: str = "start"
    level: str = "level"
    parameters: dict = field(default_factory=dict)
    steps_together: bool = False
    water: str | None = None
    """The state that `level` follows from, if it is none itself."""
    forced_model: str | None = None
    """The model, if it must be declared otherwise for a leak that varies in time."""
    why_no_filter: str | None = None


IN_TANK = {"start": "tank__start", "level": "tank__level"}
IN_ONE_GO = {"has_clock": False, "has_checkpoints": False, "why_no_filter": "runs in one go"}
QUICK = {"plain", "composed", "vectorized", "compiled", "function"}
KINDS = {
    "plain": Kind("native.py:Plain"),
    "composed": Kind("native.py:composed", leak="hole__leak", **IN_TANK),
    "vectorized": Kind("native.py:Vectorized", steps_together=True),
    "compiled": Kind("native.py:Compiled", steps_together=True),
    "graph": Kind(
        "native.py:OnGraph",
        parameters={"pipes": {"graph": "ring.txt", "directed": False}},
        water="water",
    ),
    "simlab": Kind(
        "simlab.py:model", leak="tank__leak", **IN_TANK, why_no_filter="inside its step"
    ),
    "pickled bmi": Kind("foreign.py:pickled_bmi", forced_model="foreign.py:forced_pickled_bmi"),
    "bmi": Kind(
        "foreign.py:bmi",
        has_checkpoints=False,
        forced_model="foreign.py:forced_bmi",
        why_no_filter="this model takes none",
    ),
    "function": Kind("foreign.py:function", **IN_ONE_GO),
    "program": Kind("foreign.py:program", **IN_ONE_GO),
}


def exact(leaks, days=DAYS, start=8.0):
    return start * (1 - np.array(leaks))[:, None] ** np.arange(days + 1)


class Project:
    """A folder with the study of one kind of model, which has been run once."""

    def __init__(self, kind, folder):
        self.kind, self.folder = kind, shutil.copytree(Path(__file__).with_name("project"), folder)
        self.file = folder / "study.yaml"
        study = {
            "model": kind.model,
            "clock": {"stop": DAYS, "step": 1} if kind.has_clock else None,
            "parameters": kind.parameters,
            "sweep": {kind.leak: [0.25, 0.5]},
            "outputs": [kind.level],
            "checkpoint": {"every_steps": 2},
            "watch": {"ignore": "FATAL"},
        }
        self.file.write_text(yaml.safe_dump(study))
        self.study, self._finished = Study.from_file(self.file), folder / "finished.zarr"
        simulate(self.study, self._finished)

    def finished_store(self, folder):
        """A copy, with its checkpoints."""
        for path in self.folder.glob(f"{self._finished.name}*"):
            shutil.copytree(path, folder / path.name)
        self.work()
        return folder / self._finished.name

    def work(self):
        """The leak, day and process of each day that was computed since the last call."""
        diary = self.folder / "diary"
        lines = diary.read_text().splitlines() if diary.exists() else []
        diary.unlink(missing_ok=True)
        return [tuple(map(float, line.split())) for line in lines]

    def days_of(self, leaks):
        work = self.work()
        return [[day for its, day, _ in work if its == leak] for leak in leaks]

    def assert_exact(self, results, leaks, **others):
        assert results[self.kind.leak].values.tolist() == leaks
        levels = results[self.kind.level].transpose("member", "time")
        np.testing.assert_array_equal(levels, exact(leaks, **others))
        np.testing.assert_array_equal(levels.time, range(levels.sizes["time"]))


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in KINDS],
)
def project(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("crossing")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        if request.param == "compiled":
            keep_diary(patch.setattr, folder / "compiled")
        yield Project(KINDS[request.param], folder / request.param.replace(" ", "-"))


@pytest.fixture(scope="module")
def cluster():
    """One worker process, which runs every kind in turn."""
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, **loopback) as running:
        yield {"address": running.scheduler_address}


@pytest.mark.slow
def test_resume_after_a_kill(project, tmp_path):
    store = tmp_path / "killed.zarr"
    killed = subprocess.run([sys.executable, "-c", SIMULATE, project.file, store], cwd=ROOT)
    assert killed.returncode == -9
    project.work()
    project.assert_exact(simulate(project.study, store), [0.25, 0.5])
    first, second = project.days_of([0.25, 0.5])
    assert second == list(range(4 if project.kind.has_checkpoints else 0, DAYS))
    assert first == (second if project.kind.steps_together else [])


def test_a_wider_sweep(project, tmp_path):
    store, leaks = project.finished_store(tmp_path), [0.25, 0.5, 0.75]
    results = simulate(project.study.replace(sweep={project.kind.leak: leaks}), store)
    project.assert_exact(results, leaks)
    assert project.days_of(leaks) == [[], [], list(range(DAYS))]


def test_a_longer_clock(project, tmp_path, caplog):
    store, kind = project.finished_store(tmp_path), project.kind
    longer = project.study.replace(clock={"stop": 9, "step": 1})
    if not kind.has_clock:
        before = contents(tmp_path)
        with pytest.raises(InputError, match="Remove the clock"):
            simulate(longer, store)
        with pytest.raises(InputError, match="the parameter days, from 6 to 9"):
            simulate(project.study.replace(parameters={"days": 9}), store)
        assert contents(tmp_path) == before
        return
    project.assert_exact(simulate(longer, store), [0.25, 0.5], days=9)
    assert project.days_of([0.25, 0.5]) == [list(range(DAYS * kind.has_checkpoints, 9))] * 2
    assert ("start again" in caplog.text) != kind.has_checkpoints


def test_starting_from_another_store(project, tmp_path):
    kind, store = project.kind, project.finished_store(tmp_path)
    origin, clock = {"store": str(store), "member": 1}, {"start": DAYS, "stop": 8, "step": 1}
    study = project.study.replace(start_from=origin, clock=clock if kind.has_clock else None)
    if not kind.has_checkpoints:
        with pytest.raises(InputError, match="takes no checkpoints"):
            simulate(study)
        return
    leaks = [0.25, 0.5]
    if kind is KINDS["pickled bmi"]:
        with pytest.raises(InputError, match="another 'leak' would have no effect"):
            simulate(study)
        leaks = [0.5]
    results = simulate(study.replace(sweep={kind.leak: leaks}))
    np.testing.assert_array_equal(results[kind.level], exact(leaks, 2, start=8 * 0.5**DAYS))


def test_scoring(project, tmp_path):
    store, days, observed = project.finished_store(tmp_path), [0, 2, 5], [8.0, 3.0, 1.0]
    pd.DataFrame({"time": days, "gauge": observed}).to_csv(tmp_path / "gauge.csv", index=False)
    gauge = {"name": "site", "file": tmp_path / "gauge.csv", "metrics": "rmse"}
    scored = project.study.replace(validation=[gauge | {"compare": {project.kind.level: "gauge"}}])
    found = simulate(scored, store)[f"site__{project.kind.level}__rmse"]
    errors = exact([0.25, 0.5])[:, days] - observed
    np.testing.assert_allclose(found, np.sqrt((errors**2).mean(axis=1)))
    assert project.days_of([0.25, 0.5]) == [[], []]


def test_statistics_over_time(project, tmp_path):
    kind, store = project.kind, tmp_path / "statistics.zarr"
    outputs = [
        {"variables": kind.level, "every": 3, "reduce": ["mean", "argmax"], "dim": "spell"},
        {"variables": kind.level, "at": "end", "reduce": "sum", "from": 1},
    ]
    study = project.study.replace(outputs=outputs)
    if not kind.has_clock:
        with pytest.raises(InputError, match="takes no steps to gather the mean"):
            simulate(study)
        return
    simulate(study.replace(clock={"stop": 4, "step": 1}), store)  # within the second spell
    found, left = simulate(study, store), exact([0.25, 0.5])[:, 1:]
    np.testing.assert_array_equal(found[f"{kind.level}_mean"], left.reshape(2, 2, 3).mean(axis=2))
    np.testing.assert_array_equal(found[f"{kind.level}_argmax"], [[1, 4]] * 2)
    np.testing.assert_array_equal(found[f"{kind.level}_sum"], left[:, 1:].sum(axis=1))


def gauged(project, readings, deviation, **keys):
    data = xr.DataArray(list(readings.values()), {"time": list(readings)})
    gauge = {"name": "site", "data": data, "compare": project.kind.level}
    return project.study.replace(validation=gauge | {"error": {"normal": deviation}}, **keys)


@pytest.mark.slow
def test_a_posterior_and_its_forecast(project, tmp_path):
    """A prior of 8 ± 2 for the start meets readings that say 12 ± 2 and 10 ± 4."""
    kind, members = project.kind, 32
    priors = {"ranges": {kind.start: {"normal": [8, 2]}}, "members": members}
    study = gauged(project, {1: 6.0, 2: 2.5}, 1, sweep={}, posterior=priors)
    result = Inference(study.replace(store=tmp_path / "tank.zarr")).run(AnalysisRunner())
    found, mean, deviation = open_results(result.store), 10, 4 / 3
    levels = exact([0.5], start=found[kind.start].values[:, None])
    np.testing.assert_allclose(found[kind.level], levels)
    np.testing.assert_allclose(
        found.log_likelihood, stats.norm(levels[:, 1:3]).logpdf([6, 2.5]).sum(1)
    )
    assert stats.kstest(found[kind.start], stats.norm(mean, deviation).cdf).pvalue > 0.001
    evidence = stats.multivariate_normal([4, 2], [[2, 0.5], [0.5, 1.25]]).logpdf([6, 2.5])
    assert result.log_evidence == pytest.approx(evidence, abs=4 * result.log_evidence_error)
    if kind.has_checkpoints:
        clock = {"start": DAYS, "stop": 8, "step": 1}
        forecast = simulate(project.study.replace(sweep={}, start_from=result.store, clock=clock))
        np.testing.assert_allclose(forecast[kind.level], exact([0.5], 2, levels[:, -1:]))


@pytest.mark.parametrize("method", ["kalman", "particle"])
def test_assimilation(project, tmp_path, method):
    """On day 2 the members hold 1, 2 and 3, and the gauge reads 3."""
    kind, is_kalman = project.kind, method == "kalman"
    update = [kind.water or kind.level] + [kind.start] * (not is_kalman)
    keys = {"assimilate": {"observations": "site", "update": update, "method": method}}
    study = gauged(
        project, {2: 3.0}, 1 if is_kalman else 0.01, sweep={kind.start: [4.0, 8.0, 12.0]}, **keys
    )
    is_in_template = kind is KINDS["pickled bmi"] and not is_kalman
    if refusal := "a template is filled in only once" if is_in_template else kind.why_no_filter:
        with pytest.raises(InputError, match=refusal):
            simulate(study)
        return
    simulate(study.replace(clock={"stop": 2, "step": 1}), store := tmp_path / "filter.zarr")
    found = simulate(study, store)
    # With equal variances, the mean goes half the way and the variance halves.
    analysis = 2.5 + np.array([[-1], [0], [1]]) / 2**0.5 if is_kalman else np.full((3, 1), 3)
    np.testing.assert_allclose(found[f"site__{kind.level}__forecast"][:, 2], [1, 2, 3])
    np.testing.assert_allclose(found[kind.level][:, 2:], exact([0.5], 4, analysis))


def test_a_revised_input(project, tmp_path):
    kind, store = project.kind, tmp_path / "revised.zarr"

    def forced(leaks):
        return project.study.replace(
            model=kind.forced_model or kind.model,
            parameters=kind.parameters | {kind.leak: xr.DataArray(leaks, {"time": range(DAYS)})},
            sweep={},
            checkpoint={"revise_within": 2},
        )

    if not kind.has_clock:
        with pytest.raises(InputError, match="varies in time, but the model takes no steps"):
            simulate(forced([0.25] * DAYS))
        return
    simulate(forced([0.25] * DAYS), store)
    project.work()
    found = simulate(forced(leaks := [0.25] * 5 + [0.75]), store)
    np.testing.assert_array_equal(found[kind.level][0], np.cumprod([8, *(1 - np.array(leaks))]))
    assert project.days_of([0.25, 0.75]) == [[] if kind.has_checkpoints else [0, 1, 2, 3, 4], [5]]
    with pytest.raises(InputError, match="before 4, where revise_within begins"):
        simulate(forced([0.25, 0.25, 0.25, 0.5, 0.25, 0.75]), store)


def test_export(project, tmp_path):
    store, kind = project.finished_store(tmp_path), project.kind
    for name in ("out.nc", "out.csv"):
        assert main(["export", str(store), str(tmp_path / name)]) == 0
    project.assert_exact(xr.load_dataset(tmp_path / "out.nc"), [0.25, 0.5])
    table = pd.read_csv(tmp_path / "out.csv")
    np.testing.assert_array_equal(table[kind.level], 8 * (1 - table[kind.leak]) ** table.time)
    assert len(table) == 2 * (DAYS + 1)


@pytest.mark.slow
def test_deployment(project, tmp_path, prefect_api, cluster):
    kind = project.kind
    flow = study_flow(project.study.replace(store=str(tmp_path / "tank.zarr"), cluster=cluster))
    project.work()
    summary = flow(parameters={kind.start: 32}, sweep={kind.leak: "0.125, 0.75"})
    project.assert_exact(open_results(summary.store), [0.125, 0.75], start=32)
    assert os.getpid() not in {process for _, _, process in project.work()}
