import pytest

from prefect_ensemble.study.observations.units import are_same


@pytest.mark.parametrize(
    "spellings",
    [
        ("l/s", "L s-1"),
        ("l/s", "ls-1"),
        ("m³/s", "m^3 s**-1"),
        ("mm/day", "mm per d"),
        ("°C", "degrees_Celsius"),
        ("1/d", "d-1"),
        ("kg/(m2 s)", "kg m-2 s-1"),
        ("10^6 m3", "1e6 m³"),
        ("cases per 100,000", "1e-5 cases"),
        ("(0 - 1)", "1"),
    ],
)
def test_other_spellings_are_the_same_units(spellings):
    assert are_same(*spellings)


@pytest.mark.parametrize(
    "units",
    [
        ("0.1 mm", "mm"),
        ("10^6 m3", "m3"),
        ("1e-3", "1"),
        ("cases per 100 000", "cases"),
        ("cases/1000", "cases/100000"),
    ],
)
def test_a_factor_makes_other_units(units):
    assert not are_same(*units)
