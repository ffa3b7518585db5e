"""Stores whose random numbers and updates follow the rules of format 2. Never write them anew.

The studies are in `projects/noise`. A later release may have better rules for new stores, but these
must go on as they began.
"""

import shutil
from pathlib import Path

import pytest

from prefect_ensemble import simulate
from tests.formats.golden import assert_as_the_release_continued, studies_in, study_of, unpack
from tests.support import run

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def golden(tmp_path_factory):
    return unpack(HERE / "v2/noise.tar.gz", tmp_path_factory.mktemp("noise"))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * name.startswith("compiled"))
        for name in studies_in(HERE / "projects/noise")
        if not name.endswith("spin_up")
    ],
)
def test_a_store_goes_on_as_the_release_continued_it(golden, tmp_path, name):
    folder = shutil.copytree(golden, tmp_path / "moved")
    assert run(study_of(folder, name), folder / f"{name}.zarr").computed == 0
    simulate(study_of(folder, name, "then"), folder / f"{name}.zarr")
    assert_as_the_release_continued(folder, name)
