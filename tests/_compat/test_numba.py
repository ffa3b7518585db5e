import numba

from prefect_ensemble._compat.numba import FunctionPass, Pipeline, register_pass


def test_our_passes_run_on_either_side_of_type_inference():
    has_types = []

    def spy(name):
        class Spy(FunctionPass):
            _name = name

            def __init__(self):
                super().__init__()

            def run_pass(self, state):
                has_types.append(state.typemap is not None)
                return False

        return register_pass(mutates_CFG=False, analysis_only=True)(Spy)

    class Spying(Pipeline):
        before_typing, after_typing = spy("test_before"), spy("test_after")

    assert numba.njit(lambda x: x + 1, pipeline_class=Spying)(1) == 2
    assert has_types == [False, True]
