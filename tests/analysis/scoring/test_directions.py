import numpy as np
import pytest
from spotpy.objectivefunctions import lognashsutcliffe

from prefect_ensemble import InputError, simulate
from prefect_ensemble.analysis.scoring.scorecard import read_scorecard
from prefect_ensemble.store.place import locate
from tests.analysis.search.test_calibration import calibrated, search
from tests.analysis.support import gauge, line
from tests.support import write

METRIC = "def log_nse(simulated, observed):\n    return -abs(simulated - observed).sum()\n"


def test_log_nse_is_spotpys_and_ranks_highest_first(tmp_path):
    observed = [1, 3, 5, 7, 9.5]
    study = line(gauge(observed, metrics="log_nse"), slopes=(1, 2, -1), parameters={"level": 1})
    results = simulate(study, tmp_path / "s")
    expected = [lognashsutcliffe(np.array(observed), row) for row in results.height.values[:2]]
    np.testing.assert_allclose(results.gauge__height__log_nse, [*expected, np.nan])
    assert [each.member for each in read_scorecard(locate(tmp_path / "s"), study).best] == [1, 0]
    with pytest.raises(InputError, match="log_nse needs observations above 0"):
        simulate(line(gauge(metrics="log_nse")))


def test_an_own_metric_must_say_which_way_is_better_to_steer_a_search(tmp_path, caplog):
    file = write(tmp_path, fit_py=METRIC)
    study = search(tmp_path, gauge(metrics=f"{file}:log_nse"))
    with pytest.raises(InputError, match="does not say whether higher or lower is better"):
        calibrated(study)
    assert "lowest log_nse count as best" in caplog.text
    caplog.clear()
    write(tmp_path, fit_py=METRIC + "log_nse.higher_is_better = True\n")
    result = calibrated(study)
    assert result.parameters["slope"] == pytest.approx(2, abs=0.2)
    best = read_scorecard(locate(result.store), study).best[0]
    assert best.parameters["slope"] == pytest.approx(2, abs=0.2)
    assert "count as best" not in caplog.text
