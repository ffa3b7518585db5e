import json
import sys
from pathlib import Path

from tank import DIARY, drained

from prefect_ensemble import BmiModel, ExternalProgram


def function(leak=0.5, start=8.0, days=6):
    import xarray as xr

    levels = [start]
    for day in range(days):
        levels.append(drained(levels[-1], leak, day))
    return xr.Dataset({"level": ("time", levels)}, {"time": range(days + 1)})


program = ExternalProgram(
    [sys.executable, "-IS", "tank.py", "{{ leak }}", "{{ days }}", DIARY],
    files=["tank.py"],
    templates=["start.in"],
    parameters={"leak": 0.5, "start": 8.0, "days": 6},
    results={"levels.csv": "time"},
)


class Component:
    def initialize(self, path):
        vars(self).update(json.loads(Path(path).read_text()), day=0)

    def update(self):
        self.level = drained(self.level, self.leak, self.day)
        self.day += 1

    def finalize(self):
        del self.level

    def get_value(self, name, destination):
        destination[:] = self.level

    def set_value(self, name, values):
        setattr(self, name, values.item())

    def get_input_var_names(self):
        return ("level", "leak")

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


options = {"config": "config.json", "parameters": {"leak": 0.5, "start": 8.0}}
bmi = BmiModel(Component, **options)
pickled_bmi = BmiModel(Component, **options, checkpointable=True)
forced_bmi = BmiModel(Component, **options, inputs={"leak": "leak"})
forced_pickled_bmi = BmiModel(Component, **options, inputs={"leak": "leak"}, checkpointable=True)
