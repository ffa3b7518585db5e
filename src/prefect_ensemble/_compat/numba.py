"""Numba's compiler passes. Its manual describes them, but does not promise to keep their names."""

from typing import Any

from numba.core import cgutils, ir
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.compiler import CompilerBase, DefaultPassBuilder, run_frontend
from numba.core.compiler_machinery import AnalysisPass, FunctionPass, register_pass
from numba.core.ir_utils import build_definitions
from numba.core.ir_utils import convert_code_obj_to_function as function_made_by
from numba.core.typed_passes import IRLegalization, NopythonTypeInference
from numba.core.untyped_passes import InlineClosureLikes
from numba.np.arrayobj import extents_may_overlap, get_array_memory_extents

__all__ = [
    "Pipeline",
    "build_definitions",
    "compute_cfg_from_blocks",
    "function_made_by",
    "infer_types_again",
    "ir",
    "may_overlap",
    "run_frontend",
]


def _pass(method: str, base: Any) -> Any:
    """Make a compiler pass that calls this method of the pipeline."""

    def run_pass(self: Any, state: Any) -> bool:
        getattr(state.pipeline, method)(state)
        return base is FunctionPass

    name = f"prefect_ensemble_{method}"
    members = {"_name": name, "__init__": lambda self: base.__init__(self), "run_pass": run_pass}
    register = register_pass(mutates_CFG=False, analysis_only=base is AnalysisPass)
    return register(type(name, (base,), members))


_PASSES = {
    InlineClosureLikes: _pass("before_typing", FunctionPass),
    NopythonTypeInference: _pass("after_typing", FunctionPass),
    IRLegalization: _pass("before_lowering", AnalysisPass),
}


class Pipeline(CompilerBase):
    """Numba's usual passes, with three more for a subclass to define."""

    def before_typing(self, state: Any) -> None: ...

    def after_typing(self, state: Any) -> None: ...

    def before_lowering(self, state: Any) -> None:
        """Look at the function as it will run, with each variable deleted after its last use."""

    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        for theirs, ours in _PASSES.items():
            passes.add_pass_after(ours, theirs)
        passes.finalize()
        return [passes]


def infer_types_again(state: Any) -> Any:
    """Infer the type of each variable again, after a pass has changed a typed function."""
    state.return_type = None
    NopythonTypeInference().run_pass(state)
    return state.typemap


def may_overlap(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """Generate code that tells whether two arrays lie in the same stretch of memory."""
    ends = []
    for kind, value in zip(kinds, values, strict=True):
        array = context.make_array(kind)(context, builder, value)
        shape, strides = (cgutils.unpack_tuple(builder, e) for e in (array.shape, array.strides))
        ends += get_array_memory_extents(context, builder, kind, array, shape, strides, array.data)
    return extents_may_overlap(context, builder, *ends)
