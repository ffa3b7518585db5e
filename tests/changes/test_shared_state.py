"""Members must not pass anything on to each other. Caches, logs and buffers pass nothing on."""

import pytest

from prefect_ensemble import Study, simulate
from prefect_ensemble.store.place import locate
from prefect_ensemble.store.status import PENDING, read_status
from tests.changes.support import late

LEAKS = {
    "U0": {"top": "U0 = np.zeros(2)", "start": "self.u = U0", "rate": "self.u.__iadd__(1)[0]"},
    "M.seen": {"body": "    seen = []", "rate": "self.seen.append(0) or len(self.seen)"},
    "N": {"top": "N = 0\ndef count():\n global N; N += 1; return N", "rate": "count()"},
    "count": {"top": "def count(n=[0]): n[0] += 1; return n[0]", "rate": "count()"},
    "P['k']": {"top": "P = {'k': 1.0}\ndef f():\n P['k'] *= 2\n return P['k']", "rate": "f()"},
    "DICE": {"top": "DICE = np.random.default_rng(1)", "rate": "DICE.random()"},
}


@pytest.mark.parametrize("name", LEAKS)
def test_shared_state_is_refused_before_a_wrong_member_is_stored(project, name):
    project.write(**LEAKS[name] | {"rate": late(LEAKS[name]["rate"])})
    assert f"Members share state: the model changes {name}," in project.refusal()
    assert read_status(locate(project.store), project.catalog)[1] == PENDING


def test_a_refused_run_leaves_the_users_objects_as_they_were(project):
    for rate in (LEAKS["U0"]["rate"], late(LEAKS["U0"]["rate"])):
        project.write(**LEAKS["U0"] | {"rate": rate})
        module = project.as_module()
        assert "U0" in project.refusal(module.M)
        assert not module.U0.any()


def test_a_study_may_exempt_an_object(project):
    project.write(**LEAKS["N"] | {"rate": "count() > 0"})
    assert project.run(watch={"ignore": "N"}) == [6, 12]


SOUND = {
    "a cache": "ONES = {}\ndef f(k): return ONES.setdefault(k, np.ones(1))[0]",
    "a decorator": "@functools.cache\ndef f(k): return 1",
    "a lazy table": "T = None\ndef f(k):\n global T\n if T is None: T = np.ones(9)\n return T[k]",
    "a lazy list": "T = []\ndef f(k):\n if not T: T.extend([1] * 9)\n return T[k]",
    "a log": "LOG = ['began']\ndef f(k):\n LOG.append(k)\n return 1",
    "a tally": "N = {'calls': 0}\ndef f(k):\n N['calls'] += 1\n return 1",
    "a buffer": "B = np.zeros(2)\ndef f(k):\n np.add(k, np.ones(2), out=B)\n return B[0] - k",
}


@pytest.mark.parametrize("kind", SOUND)
def test_what_passes_nothing_on_is_not_refused(project, caplog, kind):
    project.write("f(ctx.step)", top=SOUND[kind])
    model = project.as_module().M
    assert project.run(model) == [6, 12]
    assert project.run(model, r=[1, 2, 3]) == [6, 12, 18]
    assert not caplog.text


def test_a_scripts_cache_is_no_change(project):
    project.write("SQUARES.setdefault(ctx.step, ctx.step**2)", top="SQUARES = {}")
    model = project.as_script()
    assert project.run(model) == project.run(model) == project.run(project.as_script()) == [55, 110]


def test_a_function_may_hand_its_parameter_to_a_helper_in_a_global(project):
    project.edit(
        f_py="K = 0\ndef slope(): return 2 * K\ndef f(k=1.0):\n global K\n K = k\n return slope()"
    )
    results = simulate(Study(model="f.py:f", sweep={"k": [1, 2, 3]}))
    assert next(iter(results.data_vars.values())).values.tolist() == [2, 4, 6]
