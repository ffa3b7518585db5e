"""A refusal is data, and is worded for whoever reads it."""

import pickle

import pytest

from prefect_ensemble import InputError, Study, simulate
from prefect_ensemble.integration.forms.wording import in_form_words
from tests.support import walk, write


def refusal_of(function, *arguments, **named):
    with pytest.raises(InputError) as raised:
        function(*arguments, **named)
    return raised.value


def test_a_refusal_has_a_key_a_problem_and_a_remedy_in_any_process(tmp_path):
    file = write(tmp_path, s_yaml="model: sir\nclock: {stop: 1, step: 1}\nparameters: {beta: -1}")
    error = pickle.loads(pickle.dumps(refusal_of(simulate, file)))
    assert error.key == "parameters.beta"
    assert error.problem == "'beta' must be at least 0, not -1.0."
    assert error.remedy == "Change the value, or the bound in the model."
    assert str(error) == f"{file}: parameters.beta: {error.problem} {error.remedy}"


def test_each_wrong_key_has_a_line():
    assert str(refusal_of(Study, model="sir", retries=-1, cluster={"workers": 0})).count("\n") == 1


def test_a_notebook_is_offered_arguments_and_a_path_stays_as_it_is(tmp_path):
    store = tmp_path / "--overwrite.zarr"
    simulate(walk(stop=1), store)
    error = refusal_of(simulate, walk(stop=1, seed=1), store)
    (shown,) = error._render_traceback_()
    assert "start again with --overwrite." in str(error)
    assert "start again with overwrite=True." in shown
    assert str(store) in shown


@pytest.mark.parametrize(
    ("keys", "start", "end"),
    [
        ({"parameters": {"beta": -1}}, "parameters.beta: ", "not -1.0. Change the value."),
        (
            {"sweep": {"beta": {"linspace": [0, 1, 2.5]}}},
            "sweep.beta: ",
            "(1, 2, 11), for example.",
        ),
        ({"cluster": {"workers": -1}}, "workers: ", "not -1."),
    ],
)
def test_a_form_names_its_own_fields_and_no_file(tmp_path, keys, start, end):
    study = Study.from_file(write(tmp_path, s_yaml="model: sir\nclock: {stop: 1, step: 1}"))
    error = refusal_of(in_form_words(study)(lambda: simulate(study.replace(**keys))))
    assert str(error).startswith(start)
    assert str(error).endswith(end)
