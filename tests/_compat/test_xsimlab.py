import xsimlab as xs

from prefect_ensemble._compat import xsimlab as private


@xs.process
class Tank:
    level = xs.variable(intent="out")
    depth = xs.on_demand()

    @xs.runtime(args=["step_delta", "batch"])
    def run_step(self, dt, batch):
        self.level = dt

    @depth.compute
    def _depth(self):
        return -self.level


def test_a_process_tells_its_arguments_and_where_its_variables_are():
    tank = xs.Model({"tank": Tank})["tank"]
    assert private.runtime_arguments(tank) == {"step_delta", "batch"}
    assert private.state_key(tank, "level") == ("tank", "level")
    assert private.state_key(tank, "depth") is None


def test_given_and_registered_hooks_are_called_in_that_order():
    calls = []
    given = xs.runtime_hook("finalize")(lambda *_: calls.append("given"))
    registered = xs.runtime_hook("finalize")(lambda *_: calls.append("registered"))
    with xs.RuntimeHook(registered):
        hooks = private.grouped_hooks(private.with_registered_hooks([given]))
    xs.Model({"tank": Tank}).execute("finalize", {}, hooks=hooks)
    assert calls == ["given", "registered"]
