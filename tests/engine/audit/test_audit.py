"""Members are replayed: a model that cannot give its numbers again is refused, and no other."""

import os
from pathlib import Path

import numpy as np
import pytest

from prefect_ensemble import EnsembleError, Study, open_results, simulate
from prefect_ensemble.cli import main
from tests.changes.support import late

UNSEEDED = late("np.random.default_rng().random()")
# Of a file, only the content counts as evidence.
HIDDEN = "os.stat('dial').st_mtime"
VECTORIZED = "    vectorized = True"


def turn_dial(value):
    Path("dial").touch()
    os.utime("dial", (value, value))


def refused(project, **keys):
    with pytest.raises(EnsembleError) as caught:
        project.run(**keys)
    return str(caught.value)


def test_late_unseeded_numbers_fail_every_member_until_the_model_is_mended(project):
    project.write(UNSEEDED)
    for _ in range(2):
        message = refused(project)
        assert "member 1 (r=2.0) has other values of 'x' at 5" in message
        assert "unseeded numbers" in message
        found = open_results(project.store)
        assert found.status.values.tolist() == [2, 2]
        assert found.x.isnull().all()
    project.write("1")
    assert project.run() == [6, 12]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rate", "cause"), [(UNSEEDED, "unseeded numbers"), (late("1"), "")], ids=["unseeded", "sound"]
)
def test_members_that_are_replayed_side_by_side_are_judged_alike(project, monkeypatch, rate, cause):
    monkeypatch.setattr("prefect_ensemble.engine.audit.audit.Audit._at_once", lambda *_: 2)
    project.write(rate)
    if cause:
        assert cause in refused(project, options={"workers": 2})
    else:
        assert project.run(options={"workers": 2}) == [2, 4]


def test_an_exempt_output_may_differ_and_is_not_computed_again(project):
    body = "    @diagnostic()\n    def took(self) -> float: return random.SystemRandom().random()"
    project.write("print(file=open('calls.log', 'a')) or 1", body=body)
    outputs = {"outputs": ["x", "took"]}
    assert "list it under watch.ignore" in refused(project, **outputs)
    before = project.calls
    assert project.run(watch={"ignore": "took", "repeat_within": 0}, **outputs) == [6, 12]
    assert project.calls == before
    assert project.run(watch={"ignore": "took"}, **outputs) == [6, 12]


@pytest.mark.parametrize("keys", [{}, {"stop": 8}, {"r": [1, 2, 3]}])
def test_a_store_is_neither_served_nor_extended_after_a_change_that_only_shows_late(project, keys):
    project.write(late(HIDDEN))
    turn_dial(1)
    assert project.run() == [2, 4]
    turn_dial(1.000001)
    assert "has other values of 'x' at 5" in project.refusal(**keys)
    turn_dial(1)
    assert project.run() == [2, 4]


def test_members_from_before_an_accepted_change_are_replayed_only_from_there(project):
    project.write(late(HIDDEN))
    turn_dial(1)
    project.run()
    turn_dial(10)
    keys = {"stop": 7, "checkpoint": {"keep_last": 2}}
    assert project.run(options={"accept_change": True}, **keys) == project.run(**keys) == [12, 24]
    turn_dial(100)
    assert "has other values of 'x' at 7" in project.refusal(**keys)


@pytest.mark.parametrize("rate", ["self.r.mean()", "np.random.normal(size=len(self.r))[-1]"])
def test_members_that_mix_with_their_companions_are_refused(project, rate):
    project.write(late(rate), body=VECTORIZED)
    assert "mix with their companions" in refused(project)


def test_state_that_a_library_keeps_between_members_is_refused(project):
    project.write(late("vars(np).setdefault('first_' + os.path.basename(HERE), self.r)"))
    assert "Members share state" in refused(project)


def test_a_setting_of_the_users_own_process_is_no_reason_to_refuse(project, monkeypatch):
    project.write("getattr(math, 'depth', 1)")
    monkeypatch.setattr("math.depth", 2, raising=False)
    assert project.run() == project.run() == [12, 24]


def test_a_member_that_is_too_long_is_replayed_only_as_far_as_the_time_allows(project):
    project.write("print(file=open('calls.log', 'a')) or time.sleep(0.01) or 1", top="import time")
    keys = {"stop": 100, "r": [1]}
    project.run(watch={"repeat_within": 0}, **keys)
    before = project.calls
    project.run(watch={"repeat_within": 1e-9}, **keys)
    assert project.calls == before
    project.run(watch={"repeat_within": 0.5}, **keys)
    assert before < project.calls <= before + 51


# Otherwise the measured cost would decide which members share an instance.
TOGETHER = {"encoding": {"xyz": {"chunks": {"member": 2}}}}
LORENZ = """
import numpy as np
from prefect_ensemble import Process, param, state

class Lorenz(Process):
    vectorized = True
    rho: float = param()
    leak: float = param(0.0)
    xyz: np.ndarray = state(dims="axis")
    wing: int = state()

    def initialize(self, ctx):
        self.xyz, self.wing = np.ones((len(self.rho), 3)), np.zeros(len(self.rho), int)

    def step(self, ctx):
        x, y, z = self.xyz.T
        change = np.stack([10 * (y - x), x * (self.rho - z) - y, x * y - 8 / 3 * z], axis=1)
        # As a matrix product does, it rounds differently for one row and for many.
        self.xyz = self.xyz + (change * 0.01 if len(x) > 1 else change / 100)
        self.xyz += self.leak[:, None] * self.xyz.mean()
        self.wing = (self.xyz[:, 0] > 0).astype(int)
"""


@pytest.mark.slow
@pytest.mark.parametrize("outputs", [None, {"variables": ["wing", "xyz"], "at": "end"}])
def test_chaos_that_grows_out_of_rounding_is_allowed_for(project, outputs):
    project.edit(lorenz_py=LORENZ)
    study = Study(
        model="lorenz.py:Lorenz", clock={"stop": 5000, "step": 1}, outputs=outputs, **TOGETHER
    )
    together, alone = (simulate(study.replace(sweep={"rho": rho})) for rho in ([27, 28], [28]))
    assert np.abs(together.xyz[1] - alone.xyz[0]).max() > 1


def test_chaos_hides_no_real_difference(project):
    project.edit(lorenz_py=LORENZ)
    keys = {"sweep": {"rho": [27, 28]}, "parameters": {"leak": 1e-4}, **TOGETHER}
    with pytest.raises(EnsembleError, match="companions"):
        simulate(Study(model="lorenz.py:Lorenz", clock={"stop": 5000, "step": 1}, **keys))


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 2])
def test_a_filters_model_is_audited_between_its_updates_and_without_them(
    project, monkeypatch, first
):
    monkeypatch.setattr("prefect_ensemble.engine.audit.audit._LEAST_LEISURE_SECONDS", 2.0)
    keys = {
        "validation": {"name": "g", "file": "g.csv", "compare": "x", "error": {"normal": 1}},
        "assimilate": {"observations": "g", "update": "x"},
        "r": [1, 2, 3],
    }
    project.write("ctx.rng.normal()", g_csv=f"time,x\n{first},1\n3,2\n4,2\n")
    project.run(stop=3, **keys)
    assert project.run(**keys) == project.run(**keys)
    project.write(UNSEEDED)
    assert "unseeded numbers" in refused(project, options={"overwrite": True}, **keys)


@pytest.mark.parametrize(("rate", "is_said"), [("1", True), ("ctx.rng.normal()", False)])
def test_replicates_that_all_come_out_alike_are_told_of(project, caplog, rate, is_said):
    project.write(rate)
    project.run(replicates=3, watch={"repeat_within": 0})
    assert ("replicates all come out alike" in caplog.text) == is_said


@pytest.mark.parametrize(
    ("model", "finding"),
    [
        (
            {
                "top": "U = np.zeros(2)",
                "start": "self.u = U",
                "rate": late("self.u.__iadd__(1)[0]"),
            },
            "Members share state",
        ),
        ({"rate": UNSEEDED}, "draws unseeded numbers"),
        ({"rate": late("self.r.mean()"), "body": VECTORIZED}, "mix with their companions"),
    ],
)
def test_check_fails_such_models(project, capfd, model, finding):
    project.write(**model)
    project.edit(s_yaml="model: m.py:M\nclock: {stop: 6, step: 1}\nsweep: {r: [1, 2]}")
    assert main(["check", "s.yaml"]) == 1
    assert finding in capfd.readouterr().out


@pytest.mark.parametrize(
    "helper", ["self.took = time.perf_counter()", "self.phase = (self.phase + 0.1) % 1"]
)
def test_a_timer_or_a_phase_does_not_pass_for_chaos(project, helper):
    body = f"{VECTORIZED}\n    def after_step(self, ctx): {helper}"
    project.write("1 / self.r.max()", top="import time", start="self.phase = 0.0", body=body)
    assert "companions" in refused(project, stop=10, outputs={"variables": "x", "at": "end"})


def test_a_member_that_its_companions_have_stopped_is_refused(project):
    stop = "    def after_step(self, ctx): ctx.stop((self.x >= 4).any())"
    project.write(body=f"{VECTORIZED}\n{stop}")
    assert "stops at another time" in refused(project, r=[2, 1])


def test_a_member_that_was_refused_is_replayed_however_many_join_it(project):
    project.write("np.random.default_rng().random() if self.r == 7 else 1")
    for rates in ([1, 7], range(1, 40)):
        assert "(r=7.0)" in refused(project, r=rates)


def test_a_stretch_is_not_refused_for_what_only_the_end_gives(project):
    body = "    crop: float = state()\n    trail = state(dims='mark')\n"
    body += "    def after_step(self, ctx):\n        self.trail = np.arange(ctx.step + 1.0)\n"
    body += "        if ctx.step == 8 and Path('hold').exists(): raise KeyboardInterrupt\n"
    body += "        if ctx.step == 9: self.crop = 1.0"
    project.write(start="self.trail = np.zeros(1)", body=body)
    keys = {"stop": 10, "checkpoint": {"every_steps": 2}, "watch": {"ignore": "hold"}}
    keys["outputs"] = ["x", "trail", {"variables": "crop", "at": "end"}]
    Path("hold").touch()
    with pytest.raises(KeyboardInterrupt):
        project.run(**keys)
    Path("hold").unlink()
    assert project.run(**keys) == [10, 20]
