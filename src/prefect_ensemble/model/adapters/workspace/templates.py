"""Text that is filled in for each member, and the values that it may use."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.io.digests import digest
from prefect_ensemble.model.adapters.adapter import parameter_from
from prefect_ensemble.model.context import Context
from prefect_ensemble.model.variables import REQUIRED, Variable

SUPPLIED = frozenset({"member_seed", "member_cores", "clock_start", "clock_step", "clock_stop"})
"""What a template may use besides the parameters."""


@dataclass(frozen=True)
class Template:
    """Its text travels with the model, so an edit during a run cannot reach any member."""

    text: str
    names: frozenset[str]

    @classmethod
    def parse(cls, text: str, source: str) -> "Template":
        import jinja2.meta

        try:
            _compiled(text)
            tree = _environment("\n").parse(text)
        except jinja2.TemplateSyntaxError as error:
            raise InputError(
                f"{source}, line {error.lineno}: {error.message}. Write a parameter as "
                "{{ name }}, and put literal braces between {% raw %} and {% endraw %}."
            ) from None
        return cls(text, frozenset(jinja2.meta.find_undeclared_variables(tree)))

    def fill(self, values: Mapping[str, Any]) -> str:
        used = {name: _plain(values[name]) for name in self.names}
        return str(_compiled(self.text).render(used))


class Values(dict[str, Any]):
    """A member's parameters. The names in `SUPPLIED` can be looked up too, but are not listed."""

    def __init__(self, parameters: Mapping[str, Any], ctx: Context, stop: Any = None) -> None:
        """Without `stop`, the model runs to the end of the clock."""
        super().__init__(parameters)
        self._ctx, self._stop = ctx, stop
        self.looked_up: set[str] = set()
        self.supplied = {
            "member_seed": int(ctx.rng.integers(1, 2**31)),
            "member_cores": ctx._site.cores,
            "clock_start": ctx.time,
            "clock_step": ctx.dt,
        }

    def __missing__(self, name: str) -> Any:
        self.looked_up.add(name)
        if name != "clock_stop":
            return self.supplied[name]
        # Not before it is wanted: a member that has read the whole clock depends on it.
        return self._ctx.clock[-1:].tolist()[0] if self._stop is None else self._stop

    def __deepcopy__(self, memo: dict[int, Any]) -> "Values":
        """Copy the arrays too, so that a user's function may change them."""
        twin = Values.__new__(Values)
        vars(twin).update(vars(self))
        twin.update({k: v.copy() if isinstance(v, np.ndarray) else v for k, v in self.items()})
        return twin

    def digest(self) -> str:
        """Return a digest of the numbers and texts that a program may be given."""
        stop = self._ctx._labels()[-1] if self._stop is None else self._stop
        given = {name: np.asarray(each) for name, each in self.items()}
        plain = {name: digest(each) for name, each in given.items() if each.dtype != object}
        return digest(repr([plain, self.supplied, str(stop)]))

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self or name in SUPPLIED else default


def template_parameters(
    used: Collection[str], declared: Mapping[str, Any], *, all_count: bool = False
) -> dict[str, tuple[Variable, Any]]:
    """Every name that a template uses is a parameter; `declared` gives defaults and bounds.

    With `all_count`, a function takes the parameters too, so that none is without effect.
    """
    names = sorted(set(used) - SUPPLIED)
    for name in declared:
        if name in SUPPLIED:
            raise InputError(f"parameters: '{name}' is supplied by the run. Choose another name.")
        if name not in names and not all_count:
            raise InputError(
                f"The parameter '{name}' is in no template, so it would have no effect. Write "
                f"{{{{ {name} }}}} where it belongs, or remove it. {suggest(name, names)}"
            )
    return {name: parameter_from(declared.get(name, REQUIRED)) for name in [*declared, *names]}


def _plain(value: Any) -> Any:
    # NumPy would print a long array with an ellipsis, and to eight digits.
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


@functools.lru_cache(256)
def _compiled(text: str) -> Any:
    return _environment("\r\n" if "\r\n" in text else "\n").from_string(text)


@functools.cache
def _environment(newline: Any) -> Any:
    import jinja2

    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, keep_trailing_newline=True, newline_sequence=newline
    )
    # A parameter may well be called `range`, and would then be taken for Jinja's function.
    environment.globals.clear()
    return environment
