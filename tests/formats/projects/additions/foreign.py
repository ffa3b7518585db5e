import json
from pathlib import Path

from prefect_ensemble import BmiModel, FunctionModel, state


def halves(leak=0.5):
    return {"level": 8 * (1 - leak), "lost": 8 * leak}


declared = FunctionModel(halves, outputs={"level": state(), "lost": state(saved=False)})


class HalfDaily:
    """It counts in hours, so a day of the clock is two of its steps."""

    def initialize(self, path):
        vars(self).update(json.loads(Path(path).read_text()), hour=0)

    def update(self):
        self.level, self.hour = self.level * (1 - self.leak), self.hour + 12

    def finalize(self):
        pass

    def get_value(self, name, destination):
        destination[:] = self.level

    def get_output_var_names(self):
        return ("level",)

    def get_current_time(self):
        return self.hour

    def get_time_step(self):
        return 12

    def get_time_units(self):
        return "h"

    def get_var_nbytes(self, name):
        return 8

    get_var_itemsize = get_var_nbytes

    def get_var_type(self, name):
        return "float64"

    def get_var_units(self, name):
        return "m"


hourly = BmiModel(HalfDaily, config="config.json", checkpointable=True)
