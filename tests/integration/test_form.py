"""What the form shows, what it refuses, and which store its values lead to."""

from pathlib import Path

import jsonschema
import numpy as np
import pytest
from prefect.utilities.callables import parameter_schema

from prefect_ensemble import InputError, Study, open_results, simulate
from prefect_ensemble.flows import study_flow
from prefect_ensemble.integration.forms.form import Form
from prefect_ensemble.integration.forms.variant_stores import (
    as_what_if,
    in_own_store,
    set_up_variant,
)
from prefect_ensemble.integration.serving import deployment_names
from tests.engine.assimilation.models import tank
from tests.integration.harness import EXAMPLES, forecast_example, write_study
from tests.support import contents, run_here


@pytest.fixture
def file(tmp_path):
    return write_study(tmp_path, "Decay", parameters={"start": 8}, sweep={"rate": [0.25, 0.5]})


def set_up(file, **values):
    study = Study.from_file(file)
    return set_up_variant(Form(study).read(values), study)


def press_run(file, **values):
    summary = run_here(set_up(file, **values))
    return Path(summary.store).name, summary.computed, summary.cached


def test_fields_have_types_units_bounds_descriptions_and_the_studys_values(file):
    form = parameter_schema(study_flow(file)).properties
    assert list(form) == ["parameters", "sweep", "clock", "replicates", "seed", "workers"]
    fields = form["parameters"]["properties"]
    assert {name: (field["type"], field.get("default")) for name, field in fields.items()} == {
        "rate": ("number", None),
        "start": ("number", 8),
        "halvings": ("integer", 0),
        "noisy": ("boolean", False),
        "scheme": ("string", "euler"),
        "untyped": ("integer", 3),
        "ceiling": ("number", None),
    }
    rate = fields["rate"]
    assert (rate["title"], rate["minimum"], rate["exclusiveMaximum"]) == ("rate (1/d)", 0, 5)
    assert rate["description"].startswith("Share lost in a day. At least 0 and less than 5.")
    assert fields["scheme"]["enum"] == ["euler", "exact"]
    assert form["sweep"]["default"] == {"rate": "0.25, 0.5"}
    assert form["clock"]["default"] == {"start": 0, "stop": 4, "step": 1}


@pytest.mark.parametrize(
    "example", ["boarding_school/study", "diffusion/diffusion", "forecast/nightly"]
)
def test_an_untouched_form_is_valid_and_is_the_study_itself(example, tmp_path):
    folder = forecast_example(tmp_path / "forecast").parent if "forecast" in example else EXAMPLES
    study = Study.from_file(folder / f"{example}.yaml")
    schema = parameter_schema(study_flow(study)).model_dump_for_openapi()
    defaults = {name: field["default"] for name, field in schema["properties"].items()}
    jsonschema.validate(defaults, schema)
    variant = Form(study).read(defaults)
    assert (variant.study, variant.changes) == (study, {})


def test_more_members_grow_the_same_store(file):
    assert press_run(file) == ("decay.zarr", 2, 0)
    assert press_run(file, sweep={"rate": "linspace(0, 0.5, 3)"}) == ("decay.zarr", 1, 2)
    assert press_run(file, sweep={"start": "8, 16"}) == ("decay.zarr", 2, 2)
    assert press_run(file, parameters={"rate": 0.5}, workers=1) == ("decay.zarr", 0, 1)


def masses(file, store):
    return open_results(file.parent / "results" / store).mass.values


@pytest.mark.parametrize("stop", [2, 6])
def test_a_run_goes_to_its_own_stop_and_leaves_the_studys_store_alone(file, stop):
    press_run(file)
    before = contents(file.parent / "results/decay.zarr")
    store, *counts = press_run(file, clock={"stop": stop})
    assert counts == [2, 0]
    np.testing.assert_array_equal(masses(file, store)[1], 8 * 0.5 ** np.arange(stop + 1))
    assert contents(file.parent / "results/decay.zarr") == before
    assert press_run(file, clock={"stop": stop}) == (store, 0, 2)
    assert press_run(file, sweep={"rate": "0, 0.5"}) == ("decay.zarr", 1, 1)
    assert masses(file, "decay.zarr").shape == (3, 5)


def test_a_later_stop_goes_on_from_the_studys_members(tmp_path):
    file = write_study(tmp_path, "Gated", parameters={"folder": str(tmp_path)})
    file.write_text(file.read_text().replace("stop: 4", "stop: 8"))
    press_run(file)
    setup = set_up(file, clock={"stop": 12})
    (tmp_path / "steps").write_text("")
    store = run_here(setup).store
    assert (tmp_path / "steps").read_text().split()[::2][:4] == ["8", "9", "10", "11"]
    straight = simulate(Study.from_file(file, ["clock.stop=12"]))
    np.testing.assert_array_equal(open_results(store).position, straight.position)


def test_a_store_that_was_taken_beyond_the_studys_stop_is_passed_over(file):
    simulate(Study.from_file(file, ["clock.stop=40"]), file.parent / "results/decay.zarr")
    assert press_run(file) == ("decay-2.zarr", 2, 0)
    assert masses(file, "decay-2.zarr").shape == (2, 5)


@pytest.mark.slow
def test_any_other_change_has_a_store_of_its_own_which_the_same_values_find_again(file):
    changes = [
        {},
        {"parameters": {"start": 16}},
        {"parameters": {"start": 32}},
        {"parameters": {"scheme": "exact"}},
        {"parameters": {"noisy": True}},
        {"parameters": {"untyped": 4}},
        {"clock": {"step": 0.5}},
        {"clock": {"start": 1}},
        {"seed": 7},
    ]
    stores = [press_run(file, **values)[0] for values in changes]
    assert len(set(stores)) == len(changes)
    assert [press_run(file, **values) for values in changes] == [(each, 0, 2) for each in stores]
    assert press_run(file, parameters={"start": "16.0", "halvings": 0}, replicates=2) == (
        stores[1],
        2,
        2,
    )
    assert open_results(file.parent / "results" / stores[1]).mass[0, 0] == 16


def test_an_edited_model_leaves_the_old_store_alone(file):
    press_run(file)
    model = file.with_name("models.py")
    model.write_text(model.read_text().replace("self.mass -= ", "self.mass += "))
    assert press_run(file) == ("decay-2.zarr", 2, 0)
    assert press_run(file) == ("decay-2.zarr", 0, 2)
    assert open_results(file.parent / "results/decay.zarr").mass[1, 1] == 4


def test_a_date_clock_is_the_same_however_it_is_spelt(tmp_path):
    clock = {"start": "2020-01-01", "stop": "2020-01-03", "step": "1d"}
    form = Form(Study.from_file(write_study(tmp_path, "Decay", clock=clock)))
    assert not form.read({"clock": {"start": "1 Jan 2020", "step": "24h"}}).changes
    assert not form.read({"clock": {"step": "1"}}).changes
    assert form.read({"clock": {"step": "12h"}}).changes


@pytest.mark.parametrize(("method", "grows"), [("sobol", True), ("lhs", False)])
def test_a_larger_sample_shares_its_store_only_if_it_contains_the_smaller(tmp_path, method, grows):
    file = write_study(
        tmp_path, "Decay", sample={"method": method, "n": 2, "ranges": {"rate": [0, 1]}}
    )
    assert (press_run(file)[0] == press_run(file, samples=4)[0]) == grows


@pytest.mark.parametrize(
    "sweep", ["0, 1, 2", "[0, 1, 2,]", [0, 1, 2], "{linspace: [0, 2, 3]}", {"linspace": [0, 2, 3]}]
)
def test_a_sweep_may_be_written_in_several_ways(file, sweep):
    members = set_up(file, sweep={"rate": sweep}).experiment.members
    assert members.columns["rate"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"parameters": {"start": -1}}, "'start' must be more than 0"),
        ({"parameters": {"halvings": 1.5}}, "takes a whole number"),
        ({"parameters": {"scheme": "eular"}}, "Did you mean 'euler'"),
        ({"parameters": {"strat": 1}}, "Did you mean 'start'"),
        ({"parameters": {"rate": 1}, "sweep": {"rate": "1, 2"}}, "both a value and a new sweep"),
        ({"parameters": 3}, "expected names with values"),
        ({"sweep": {"rate": "1, two"}}, "takes a number, not 'two'"),
        ({"sweep": {"rate": "linspace(0, 9, 3)"}}, "less than 5"),
        ({"sweep": {"rate": "linspace(0, 1)"}}, "first, last, count"),
        ({"clock": {"stop": 4.5}}, "do not land on stop"),
        ({"workers": -1}, "workers"),
        # Nothing on the form leads to code, a command or a file.
        ({"model": "other.py:Model"}, "not on this form"),
        ({"store": "../elsewhere.zarr"}, "not on this form"),
        ({"parameters": {"solver": "other"}}, "not on this form"),
        ({"sweep": {"solver": "other"}}, "not on this form"),
        ({"parameters": {"start": {"file": "other.csv"}}}, "takes a single value"),
        ({"parameters": {"untyped": "other.csv"}}, "takes a number"),
        ({"sweep": {"start": {"file": "other.csv"}}}, "expected a list"),
    ],
)
def test_a_wrong_value_is_refused_by_name_before_anything_is_written(file, values, message):
    with pytest.raises(InputError, match=message):
        set_up(file, **values)
    assert not (file.parent / "results").exists()


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("linspace(1.2, 2.2, 11", "closing bracket is missing"),
        ("linspce(1.2, 2.2, 11)", "Did you mean 'linspace'"),
        ("linspace(1,2, 2,2, 11)", "takes three numbers"),
        ("1.2 1.4", "not '1.2 1.4'"),
        ("1.2; 1.4", "not '1.2; 1.4'"),
        ("1.2-1.4", "not '1.2-1.4'"),
    ],
)
def test_a_typing_mistake_is_shown_the_accepted_forms(file, typed, hint):
    with pytest.raises(InputError, match=rf"{hint}.* as in 1.2, 1.4, 2.* linspace\(1.2, 2.2, 11\)"):
        set_up(file, sweep={"rate": typed})


@pytest.mark.parametrize(
    ("name", "typed", "as_one", "apart"),
    [
        ("start", "0,45", "0.45", "0, 45"),
        ("start", "0,4, 1,3", "0.4", "0, 4"),
        ("start", "1,5,2,5", "1.5, 2.5", "1, 5, 2, 5"),
        ("start", "1,000", "1.000 or 1000", "1, 000"),
        ("halvings", "1,000", "1000", "1, 000"),
    ],
)
def test_a_comma_with_two_readings_is_refused_with_both(file, name, typed, as_one, apart):
    with pytest.raises(InputError) as raised:
        set_up(file, sweep={name: typed})
    assert raised.value.remedy.startswith(f"If you mean {as_one}, write")
    assert raised.value.remedy.endswith(f": {apart}.")


@pytest.mark.parametrize(
    ("name", "typed", "read"),
    [
        ("rate", "0.1,0.2", [0.1, 0.2]),
        ("rate", "1,2,3", [1, 2, 3]),
        ("rate", " 0, 4\n", [0, 4]),
        ("halvings", "0,4", [0, 4]),
    ],
)
def test_a_comma_with_one_reading_separates_values(file, name, typed, read):
    assert Form(Study.from_file(file)).read({"sweep": {name: typed}}).study.sweep[name] == read


def test_what_a_filter_has_estimated_is_not_on_the_form(tmp_path):
    simulate(tank(3), tmp_path / "tank.zarr")
    clock = {"start": 3, "stop": 5, "step": 1}
    form = Form(Study(model=tank().model, clock=clock, start_from=tmp_path / "tank.zarr"))
    assert "leak" not in form.schemas()["parameters"]["properties"]
    # A form that was made before that store still has the field.
    usual = tank().model._variables["leak"].default
    assert not form.read({"parameters": {"leak": usual}}).is_what_if
    with pytest.raises(InputError, match="takes 'leak' from the store"):
        form.read({"parameters": {"leak": 0.77}})


def test_a_locked_parameter_is_not_on_the_form(file):
    form = parameter_schema(study_flow(file, locked=["start"])).properties
    assert "start" not in form["parameters"]["properties"] | form["sweep"]["properties"]
    with pytest.raises(InputError, match="Did you mean 'start'"):
        study_flow(file, locked=["strat"])


def test_only_other_members_or_values_make_a_what_if(file):
    form = Form(Study.from_file(file), advances=True)

    def store(**values):
        study = as_what_if(form.read(values))
        return study and study.store

    same = [{}, {"workers": 1}, {"sweep": {"rate": "0.5, 1/4, .5"}}, {"sweep": {"start": "8"}}]
    assert [store(**values) for values in same] == [None] * len(same)
    others = [
        {"sweep": {"rate": "0.5"}},
        {"sweep": {"rate": "0, 0.25, 0.5"}},
        {"sweep": {"start": "8, 9"}},
        {"parameters": {"start": 9}},
        {"replicates": 2},
        {"seed": 1},
    ]
    assert len({store(**values) for values in others} - {None}) == len(others)
    assert store(sweep={"rate": "linspace(0.5, 0, 3)"}) == store(**others[1])
    assert store(parameters={"rate": 0.5}) == store(**others[0])


def test_a_later_stop_at_which_members_fail_does_not_fail_the_unchanged_form(tmp_path):
    file = write_study(tmp_path, "Brittle", sweep={"lasts": [6, 20]}, retries=0)
    assert press_run(file) == ("brittle.zarr", 2, 0)
    assert press_run(file, clock={"stop": 10})[1:] == (1, 0)
    assert press_run(file) == ("brittle.zarr", 0, 2)


def test_text_is_limited_to_the_studys_own_unless_the_deployer_frees_it(tmp_path):
    study = Study.from_file(write_study(tmp_path, "Decay", sweep={"solver": ["fast", "slow"]}))
    assert Form(study).read({"sweep": {"solver": "slow"}}).study.sweep == {"solver": ["slow"]}
    with pytest.raises(InputError, match="cannot be 'other'"):
        Form(study).read({"sweep": {"solver": "other"}})
    freed = Form(study.replace(sweep={}), ["solver"]).read({"parameters": {"solver": "../a"}})
    assert freed.study.parameters == {"solver": "../a"}
    assert ".." not in in_own_store(freed).store


def test_deployments_are_named_after_their_files():
    assert deployment_names(["a/x.yaml", "a/study.yaml", "b/study.json"]) == [
        "x",
        "a-study",
        "b-study",
    ]
    with pytest.raises(InputError, match="both be served as 'a-x'"):
        deployment_names(["a/x.yaml", "a/x.json"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"export_to": "out", "export_format": "cvs"}, "Did you mean 'csv'"),
        ({"export_to": "ftp://host/out"}, "no folder or bucket"),
        ({"export_to": "out", "export_url": "files/out"}, "no web address"),
        ({"export_url": "https://example.org"}, "needs a folder"),
    ],
)
def test_a_wrong_export_is_refused_when_the_study_is_deployed(file, options, message):
    with pytest.raises(InputError, match=message):
        study_flow(file, **options)
