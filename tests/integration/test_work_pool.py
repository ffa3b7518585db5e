"""The examples, deployed as docs/guides/deploying.md says."""

import json
import shutil

import numpy as np
import pytest

from prefect_ensemble import open_results
from tests.conftest import wait_until
from tests.integration.harness import EXAMPLES, background

pytestmark = pytest.mark.xdist_group("deploy")
NAMES = [
    "boarding_school",
    "boarding_school_calibration",
    "boarding_school_sensitivity",
    "boarding_school_posterior",
    "network_sir",
    "diffusion",
    "nightly",
    "outlook",
]


@pytest.fixture
def deployed(api, tmp_path):
    folder = tmp_path / "deployments"
    shutil.copytree(EXAMPLES, folder, ignore=shutil.ignore_patterns("results"))
    template = json.loads((folder / "work-pool.json").read_text())
    # Not with `prefect work-pool create`, which looks its type up on the internet.
    api.call("POST", "/work_pools/", name="ensembles", type="process", base_job_template=template)
    try:
        with background(api, folder, "-m", "prefect", "deploy", "--all") as deploying:
            assert deploying.wait(240) == 0
        yield folder
    finally:
        for name in NAMES:
            api.remove(name)
        api.call("DELETE", "/work_pools/ensembles")


@pytest.mark.slow
def test_a_worker_runs_the_nightly_forecast_and_its_event_starts_the_outlook(api, deployed):
    assert all(api.deployment(name)["work_pool_name"] == "ensembles" for name in NAMES)
    assert api.deployment("nightly")["schedules"][0]["schedule"]["cron"] == "0 2 * * *"
    api.remove_schedules("nightly")

    path = f"/deployments/{api.deployment('nightly')['id']}/create_flow_run"
    for setting in ({"command": "true"}, {"env": {"NAME": "value"}}, {"working_dir": "."}):
        with pytest.raises(AssertionError, match="Additional properties are not allowed"):
            api.call("POST", path, job_variables=setting)

    # From another folder, as a worker need not start where the studies are.
    with background(api, deployed.parent, "-m", "prefect", "worker", "start", "-p", "ensembles"):
        nightly = api.ended(api.start("nightly"))
        assert nightly["state_type"] == "COMPLETED"
        (triggered,) = wait_until(lambda: api.runs_of("outlook"), what="the event")
        assert api.ended(triggered["id"])["state_type"] == "COMPLETED"

    results = deployed / "forecast/results"
    history = open_results(results / "nightly.zarr").storage
    date = triggered["expected_start_time"][:10]
    outlook = open_results(results / f"outlook-{date}.zarr").storage
    assert history.time[-1] == outlook.time[0] == np.datetime64(date)
    thirsty = outlook[((outlook.demand == 1.4) & (outlook.replicate == 0)).values]
    np.testing.assert_array_equal(thirsty[:, 0], history[:, -1])
