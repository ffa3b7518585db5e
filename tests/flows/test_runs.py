"""Whole runs through Prefect and Dask."""

import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.integrate import solve_ivp

from prefect_ensemble import InputError, Study, simulate
from prefect_ensemble.flows import MembersFailedError, run_ensemble
from tests.conftest import ROOT
from tests.flows.support import MODEL, finish
from tests.support import assert_same_members, results, walk, write

EXAMPLE = ROOT / "deployments" / "boarding_school"


def test_the_boarding_school_example_agrees_with_scipy(tmp_path, prefect_api):
    shutil.copytree(EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns("results"))
    summary = run_ensemble(Study.from_file(tmp_path / "example/study.yaml"))
    assert summary.computed == summary.members >= 2500
    stored = xr.open_zarr(summary.store).load()
    beta, gamma = stored.beta.values, stored.gamma.values

    def slope(_, flat):
        susceptible, infected, _ = flat.reshape(3, -1)
        new = beta * susceptible * infected / 763
        return np.concatenate([-new, new - gamma * infected, gamma * infected])

    start = np.repeat([762.0, 1, 0], len(beta))
    solved = solve_ivp(slope, (0, 14), start, "DOP853", np.arange(15), rtol=1e-12, atol=1e-12)
    expected = solved.y.reshape(3, len(beta), 15)
    found = np.stack([stored.susceptible, stored.infected, stored.recovered])
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    in_bed = pd.read_csv(EXAMPLE / "observed.csv", comment="#")["in_bed"].to_numpy()
    ours, theirs = (((each[1, :, 1:] - in_bed) ** 2).sum(1).argmin() for each in (found, expected))
    assert ours == theirs
    assert (beta[ours], gamma[ours]) == pytest.approx((1.6692, 0.44345), abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "batch_size"), [(1, None), (2, None), (2, 5)])
def test_workers_and_batches_do_not_change_the_numbers(tmp_path, prefect_api, workers, batch_size):
    study = walk(drift=range(10), replicates=2, store=tmp_path / "s.zarr")
    run_ensemble(study.replace(cluster={"workers": workers}, batch_size=batch_size))
    assert_same_members(results(tmp_path / "s.zarr"), simulate(study))


def test_a_rerun_computes_only_what_is_new_and_shows_the_rest_as_cached(project, dask_scheduler):
    study = project(stop=8, cluster={"address": dask_scheduler})
    run_ensemble(str(study.file))
    summary = run_ensemble(Study.from_file(study.file, ["sweep.drift=[0, 1, 2]"]))
    assert (summary.computed, summary.cached) == (1, 2)
    states = {run.name.removeprefix(study.name): run.state.name for run in study.task_runs()}
    assert (states[": 2 finished members"], states[": member 2"]) == ("Cached", "Completed")
    with pytest.raises(InputError, match="the seed"):
        run_ensemble(Study.from_file(study.file, ["seed=1"]))
    refused = study.flow_runs()[-1]
    assert refused.state.is_failed()
    assert "the seed, from 0 to 1" in refused.state.message


def test_failed_members_raise_with_the_summary(project, dask_scheduler):
    study = project(
        stop=8, sweep={"fate": ["live", "complain"]}, cluster={"address": dask_scheduler}
    )
    with pytest.raises(MembersFailedError, match="no convergence") as raised:
        run_ensemble(str(study.file))
    assert (raised.value.summary.computed, raised.value.summary.failed) == (1, 1)


@pytest.mark.slow
def test_a_typo_in_the_model_stops_the_run_with_the_users_line(project):
    study = project(sweep={"drift": {"linspace": [0, 1, 1000]}})
    write(study.folder, walk_py=MODEL.replace("+= self.drift", "+= self.dirft"))
    summary, errors = finish(study.start(), code=1)
    assert summary["computed"] == 0
    assert "self.position += self.dirft" in errors
    assert "prefect_ensemble/engine" not in errors
    assert not study.store.parent.exists()
