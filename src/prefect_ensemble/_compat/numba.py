"""Numba's compiler passes. Its manual describes them, but does not promise to keep their names."""

from typing import Any

from numba.core import ir
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions
from numba.core.typed_passes import NopythonTypeInference
from numba.core.untyped_passes import InlineClosureLikes

__all__ = ["FunctionPass", "Pipeline", "build_definitions", "ir", "register_pass"]


class Pipeline(CompilerBase):
    """Numba's usual passes, with one of ours on either side of type inference."""

    before_typing: Any
    after_typing: Any

    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(self.before_typing, InlineClosureLikes)
        passes.add_pass_after(self.after_typing, NopythonTypeInference)
        passes.finalize()
        return [passes]
