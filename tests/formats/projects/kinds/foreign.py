import json
from pathlib import Path

import numpy as np

from prefect_ensemble import BmiModel, ExternalProgram, param, state


def function(rng, leak=0.5):
    return {"level": 8 * leak + rng.random() + np.random.random()}


program = ExternalProgram(
    ["./tank.sh", "{{ leak }}"],
    templates=["start.in"],
    files=["physics.py"],
    parameters={"leak": param(0.5, ge=0), "start": 8.0},
    results=["levels.csv"],
    outputs={"level": state(dims="levels_row", units="m")},
)


class Component:
    def initialize(self, path):
        vars(self).update(json.loads(Path(path).read_text()), day=0)

    def update(self):
        self.level = self.level * (1 - self.leak)
        self.day += 1

    def finalize(self):
        pass

    def get_value(self, name, destination):
        destination[:] = self.level

    def get_output_var_names(self):
        return ("level",)

    def get_current_time(self):
        return self.day

    def get_time_step(self):
        return 1

    def get_var_nbytes(self, name):
        return 8

    get_var_itemsize = get_var_nbytes

    def get_var_type(self, name):
        return "float64"

    def get_var_units(self, name):
        return "m"


bmi = BmiModel(Component, config="config.json", checkpointable=True)
