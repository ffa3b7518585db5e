"""The example studies as flows, for prefect.yaml and ui.py. A study of your own takes one line."""

import datetime
import subprocess
import sys
from pathlib import Path
from typing import Any

from prefect import Flow, State
from prefect.client.schemas import FlowRun

from prefect_ensemble.flows import calibration_flow, posterior_flow, sensitivity_flow, study_flow

HERE = Path(__file__).parent

boarding_school = study_flow(HERE / "boarding_school/study.yaml")
boarding_school_calibration = calibration_flow(HERE / "boarding_school/study.yaml")
boarding_school_sensitivity = sensitivity_flow(HERE / "boarding_school/study.yaml")
boarding_school_posterior = posterior_flow(HERE / "boarding_school/study.yaml")
network_sir = study_flow(HERE / "network_sir/study.yaml")
diffusion = study_flow(HERE / "diffusion/diffusion.yaml")


def fetch_data(when: datetime.datetime) -> None:
    """Where a real service would download its weather and its readings, this generates them."""
    date, folder = f"{when:%Y-%m-%d}", HERE / "forecast"
    if not (folder / f"results/generated/forecast-{date}.csv").exists():
        subprocess.run([sys.executable, folder / "feed.py", date], check=True)


# A study is checked when it becomes a flow, so the weather of `nightly` must be there.
fetch_data(datetime.datetime.now(datetime.UTC))
nightly = study_flow(HERE / "forecast/nightly.yaml", advance=True)
# Its members take the recession that the filter has found, once `nightly` has made its store.
outlook = study_flow(HERE / "forecast/outlook.yaml", locked=["recession"])


@nightly.on_running
@outlook.on_running
def fetch_for_run(flow: Flow[..., Any], flow_run: FlowRun, state: State) -> None:
    fetch_data(flow_run.expected_start_time or datetime.datetime.now(datetime.UTC))
