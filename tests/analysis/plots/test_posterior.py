import numpy as np
import pytest

from prefect_ensemble.analysis.plots.parts import logarithmic_ranges, new_figure
from prefect_ensemble.analysis.plots.posterior import _draw_marginal
from tests.analysis.support import line


@pytest.mark.parametrize(("is_log", "scale"), [(False, "linear"), (True, "log")])
def test_a_narrow_posterior_fills_its_panel(is_log, scale):
    axes = new_figure(3, 2).add_subplot()
    _draw_marginal(axes, np.linspace(20, 21, 200), np.linspace(2, 60, 5000), is_log=is_log)
    low, high = axes.get_xlim()
    assert 19.5 < low < 20 < 21 < high < 21.5
    assert axes.get_xscale() == scale


def test_loguniform_ranges_get_logarithmic_axes():
    ranges = {"slope": {"loguniform": [0.1, 10]}, "level": [0, 1]}
    assert logarithmic_ranges(line(posterior={"ranges": ranges})) == {"slope"}
