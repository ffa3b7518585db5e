from typing import Literal

import pytest

from prefect_ensemble import InputError, Process, Study, param, simulate, state
from prefect_ensemble.analysis.selection import choose_members
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.place import locate


class Mixed(Process):
    depth: Literal["auto", 2, 3] = param("auto")
    level: float = state()

    def initialize(self, ctx):
        self.level = 0.0


def test_members_are_chosen_by_a_parameter_that_mixes_numbers_and_text(tmp_path):
    study = Study(model=Mixed, clock={"stop": 1, "step": 1}, sweep={"depth": ["auto", 2, 3]})
    simulate(study, tmp_path / "s.zarr")
    place = locate(tmp_path / "s.zarr")

    def chosen(*values):
        return choose_members(place, read_catalog(place), None, {"depth": values}).members.tolist()

    assert chosen("auto", 3) == [0, 2]
    assert chosen("2") == [1]
    with pytest.raises(InputError, match=r"no member has depth = 4.*auto"):
        chosen("4")
