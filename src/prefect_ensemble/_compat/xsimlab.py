"""What xarray-simlab's own runner knows of a model, and does not make public."""

from collections.abc import Iterable
from typing import Any


def runtime_arguments(process: Any) -> set[str]:
    """Return the names that a process asks for with `@xsimlab.runtime(args=...)`."""
    methods = process.__xsimlab_executor__.runtime_executors.values()
    return {argument for method in methods for argument in method.args}


def state_key(process: Any, variable: str) -> tuple[str, str] | None:
    """Return a variable's key in the model's state, or None if it is computed on demand."""
    key: tuple[str, str] | None = process.__xsimlab_state_keys__.get(variable)
    return key


def with_registered_hooks(hooks: Iterable[Any]) -> list[Any]:
    """Return the functions of these hooks and of the registered ones.

    Raises TypeError if one is no hook.
    """
    from xsimlab.hook import RuntimeHook, flatten_hooks

    registered = sorted(RuntimeHook.active - set(hooks), key=lambda hook: type(hook).__name__)
    return list(flatten_hooks([*hooks, *registered]))


def grouped_hooks(functions: list[Any]) -> Any:
    """Group the functions of hooks as `Model.execute` takes them."""
    from xsimlab.hook import group_hooks

    return group_hooks(functions)
