"""Run fastscape through this package, printing each step, and dying at one if told to."""

import os
import sys

import xsimlab as xs

from prefect_ensemble import SimlabModel, simulate, study_from_setup
from tests.model.adapters.simlab_models import fastscape_cases


@xs.runtime_hook("run_step", "model", "pre")
def show_step(model, context, state):
    print(context["step"], flush=True)
    if [str(context["step"])] == sys.argv[2:]:
        os._exit(9)


if __name__ == "__main__":
    for name, case in fastscape_cases().items():
        model = SimlabModel(case.model, hooks=[show_step])
        keys = {"checkpoint": {"every_steps": 3}, "watch": {"repeat_within": "1h"}}
        study = study_from_setup(case.setup, model, batch_dim="batch", **keys)
        simulate(study, f"{sys.argv[1]}/{name}.zarr")
