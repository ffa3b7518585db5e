"""The examples in docs/guides/deploying.md that no other test runs."""

import json
import re

import numpy as np
import pytest

from prefect_ensemble import open_results
from prefect_ensemble.blocks import EnsembleStore
from tests.integration.harness import EXAMPLES, forecast_example, write_study

pytestmark = pytest.mark.xdist_group("deploy")


@pytest.mark.slow
def test_the_python_examples_run(api, tmp_path, monkeypatch):
    forecast_example(tmp_path)
    write_study(tmp_path, "Decay").rename(tmp_path / "decay.yaml")
    monkeypatch.chdir(tmp_path)
    manual, names = (
        (EXAMPLES.parent / "docs/guides/deploying.md").read_text(),
        {"__name__": "manual"},
    )
    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(example, names)
    assert names["decay"].name == "run-ensemble"
    assert open_results("results/nightly.zarr").time[-1] == np.datetime64("2025-02-11")
    assert EnsembleStore.load("archive").location == "/data/ensembles"


def test_the_work_pool_is_the_one_that_is_tested():
    manual = (EXAMPLES.parent / "docs/guides/deploying.md").read_text()
    template = json.loads((EXAMPLES / "work-pool.json").read_text())
    del template["variables"]["description"]
    assert json.loads(re.search(r"```json\n(.*?)```", manual, re.DOTALL)[1]) == template
