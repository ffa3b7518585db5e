"""Searches that an earlier release left half done. Never write them anew.

The studies are in `projects/searches`. That release kept no journal of a calibration, and its
journal of a posterior has format 1.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.formats.golden import (
    assert_as_the_release_continued,
    run_calibration,
    sample_posterior,
    study_of,
    unpack,
)


@pytest.fixture
def folder(tmp_path):
    return unpack(Path(__file__).parent / "v1/searches.tar.gz", tmp_path)


def test_a_calibration_goes_on_in_the_middle_of_a_round_with_the_method_that_began_it(folder):
    result = run_calibration(study_of(folder, "calibration"))
    assert (result.method, result.members, result.computed) == ("cmaes", 24, 10)
    assert_as_the_release_continued(folder, "calibration")
    assert run_calibration(study_of(folder, "calibration")).computed == 0


def test_a_posterior_goes_on_from_a_journal_that_has_no_proposals(folder):
    rounds = folder / "posterior-rounds"
    finished = sum(len(np.load(file)["start"]) for file in rounds.glob("*.npz"))
    result = sample_posterior(study_of(folder, "posterior"))
    assert result.computed == result.runs - finished
    assert_as_the_release_continued(folder, "posterior")
    assert json.loads((rounds / "subject.json").read_text())["format"] == 2
    assert sample_posterior(study_of(folder, "posterior")).computed == 0
