"""The environment variables that a model reads are its inputs."""

import pytest

from prefect_ensemble import InputError, Study, simulate
from prefect_ensemble.store.behaviour import Behaviour
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import locate
from tests.changes.support import late


@pytest.mark.parametrize(
    "model",
    [
        {"rate": late("os.environ['DEPTH']")},
        {"rate": late("os.getenv('de'.upper() + 'PTH') if self.r == 2 else 1")},
        {"rate": late("os.path.expandvars('$DEPTH')")},
        {"rate": late("dict(os.environ)['DEPTH']")},
        {"rate": late("os.popen('echo $DEPTH').read()")},
        {"rate": late("K"), "top": "K = os.environ.setdefault('DEPTH', '1')"},
    ],
)
def test_a_variable_counts_however_it_is_read(project, monkeypatch, model):
    project.write(**model)
    monkeypatch.setenv("DEPTH", "1")
    assert project.run() == [2, 4]
    assert list(project.catalog.watched.variables) == ["DEPTH"]
    monkeypatch.setenv("DEPTH", "2")
    assert "the environment variable DEPTH" in project.refusal()


def test_a_variable_that_was_not_set_counts_in_a_module_that_the_user_imported(
    project, monkeypatch
):
    project.write(late("K"), top="K = float(os.environ.get('DEPTH', 1))")
    project.run(project.as_module().M)
    monkeypatch.setenv("DEPTH", "2")
    assert "the environment variable DEPTH" in project.refusal(project.as_module().M)


def test_a_function_is_watched_too(project, monkeypatch):
    project.edit(f_py="import os\ndef f(a=1.0): return a * float(os.environ['K'])")
    monkeypatch.setenv("K", "1")
    simulate(study := Study(model="f.py:f"), project.store)
    monkeypatch.setenv("K", "2")
    with pytest.raises(InputError, match="the environment variable K"):
        simulate(study, project.store)


def test_the_variables_of_a_job_and_those_that_are_exempt_do_not_count(project, monkeypatch):
    names = "SLURM_JOB_ID", "JOB_ID", "SCRATCH", "HUB_TOKEN", "VERBOSE"
    project.write(f"all([os.environ[name] for name in {names}])")
    for value in "12":
        for name in names:
            monkeypatch.setenv(name, value)
        assert project.run(watch={"ignore": "VERB*"}) == [6, 12]


def test_a_variable_that_the_model_sets_is_its_own(project, monkeypatch):
    monkeypatch.setenv("RATE", "0")
    project.write("os.environ['RATE']", start="os.environ['RATE'] = str(self.r)")
    assert project.run() == project.run() == [6, 24]


def test_setting_the_variable_that_a_member_lacked_is_the_cure(project, monkeypatch):
    project.write(late("os.environ['DEPTH'] if self.r == 2 else 1"))
    with pytest.warns(RuntimeWarning, match="DEPTH"):
        project.run()
    monkeypatch.setenv("DEPTH", "3")
    assert project.run() == [2, 12]


@pytest.mark.parametrize(
    ("evidence", "change"),
    [
        ({"mentioned": {"$K": "6b86"}}, "the environment variable K"),  # SHA-256 of "1"
        ({"mentioned": {"k.txt": "another"}}, "the file k.txt"),
        ({"constants": {"TABLE": ("another", [1.0])}}, "the value of TABLE"),
    ],
)
def test_the_evidence_that_the_last_release_kept_still_counts(
    project, monkeypatch, evidence, change
):
    project.write("TABLE[0]", top="TABLE = np.ones(1)", k_txt=1)
    project.run()
    blank = {"member": 0, "steps": 3, "seconds": 0, "machine": "", "variables": {}, "constants": {}}
    with Lease(locate(project.store)) as writer:
        watched = project.catalog.watched.but(constants={}, machine="")
        project.catalog.but(watched=watched, behaviour=Behaviour(**blank | evidence)).publish(
            writer
        )
    monkeypatch.setenv("K", "2")
    assert change in project.refusal()
