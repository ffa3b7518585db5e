"""The examples in docs/deploying.md that no other test runs."""

import re
import shutil

import numpy as np
import pytest

from prefect_ensemble import open_results
from prefect_ensemble.blocks import EnsembleStore
from tests.deploy.harness import EXAMPLES, write_study

pytestmark = pytest.mark.xdist_group("deploy")


def test_the_python_examples_run(api, tmp_path, monkeypatch):
    shutil.copytree(
        EXAMPLES / "forecast", tmp_path, dirs_exist_ok=True, ignore=lambda *_: ["results"]
    )
    write_study(tmp_path, "Decay").rename(tmp_path / "decay.yaml")
    monkeypatch.chdir(tmp_path)
    manual, names = (EXAMPLES.parent / "docs/deploying.md").read_text(), {"__name__": "manual"}
    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(example, names)
    assert names["decay"].name == "run-ensemble"
    assert open_results("results/nightly.zarr").time[-1] == np.datetime64("2025-02-11")
    assert EnsembleStore.load("archive").location == "/data/ensembles"
