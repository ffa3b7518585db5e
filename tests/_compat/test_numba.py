import numba

from prefect_ensemble._compat.numba import Pipeline, infer_types_again, ir


def test_our_passes_run_on_either_side_of_type_inference_and_before_lowering():
    seen = []

    class Spying(Pipeline):
        def before_typing(self, state):
            has_deletions = any(any(b.find_insts(ir.Del)) for b in state.func_ir.blocks.values())
            seen.append((state.typemap is not None, has_deletions))

        after_typing = before_lowering = before_typing

    assert numba.njit(lambda x: x + 1, pipeline_class=Spying)(1) == 2
    assert seen == [(False, False), (True, False), (True, True)]


def test_a_typed_function_can_be_given_other_types():
    class Halving(Pipeline):
        def after_typing(self, state):
            for statement in state.func_ir.blocks[0].find_insts(ir.Assign):
                if isinstance(statement.value, ir.Const):
                    statement.value = ir.Const(0.5, statement.loc)
            infer_types_again(state)

    assert numba.njit(lambda x: x * 7, pipeline_class=Halving)(3) == 1.5
