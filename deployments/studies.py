"""The example studies as flows, for prefect.yaml and ui.py. A study of your own takes one line."""

from pathlib import Path

from prefect_ensemble.flows import posterior_flow, study_flow

HERE = Path(__file__).parent

boarding_school = study_flow(HERE / "boarding_school/study.yaml")
boarding_school_posterior = posterior_flow(HERE / "boarding_school/study.yaml")
network_sir = study_flow(HERE / "network_sir/study.yaml")
diffusion = study_flow(HERE / "diffusion/diffusion.yaml")
nightly = study_flow(HERE / "forecast/nightly.yaml", advance=True)
outlook = study_flow(HERE / "forecast/outlook.yaml")
