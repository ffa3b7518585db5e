"""xarray-simlab models: their variables, declared as ours."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from prefect_ensemble._compat.xsimlab import runtime_arguments, with_registered_hooks
from prefect_ensemble.errors import InputError, import_extra
from prefect_ensemble.model.adapters.adapter import (
    HARMLESS,
    Adapted,
    Adapter,
    make_process,
    parameter_from,
)
from prefect_ensemble.model.adapters.simlab_process import BATCH_PARAMETERS, Key, SimlabProcess
from prefect_ensemble.model.variables import REQUIRED, Variable

_COMPRESSORS = {"lz4": "lz4", "lz4hc": "lz4", "zstd": "zstd", "gzip": "gzip", "zlib": "gzip"}


@dataclass(frozen=True, eq=False)
class SimlabModel(Adapter):
    """A model that was written for xarray-simlab, with options for running it.

    A study takes the bare `xsimlab.Model` too. Both need the `simlab` extra.

    Args:
        model: The `xsimlab.Model`, which is never changed.
        hooks: Runtime hooks, as for `Dataset.xsimlab.run`.
        validate: When its validators run: on the "inputs", after "all" processes too, or never.
        integer_clock: Give the processes their times and step lengths as integers.
        label: The name of one more parameter, which only labels members.
        attrs: Further attributes for the store, by the name of an input.
        varying_indexes: The dimensions whose labels may differ between members.

    Example:
        >>> import xsimlab as xs
        >>> from prefect_ensemble import SimlabModel, Study, simulate
        >>> @xs.process
        ... class Herd:
        ...     size = xs.variable(intent="inout", default=1)
        ...
        ...     @xs.runtime(args="step_delta")
        ...     def run_step(self, years):
        ...         self.size <<= years
        >>> model = SimlabModel(xs.Model({"herd": Herd}), integer_clock=True)
        >>> at_end = {"variables": "herd__size", "at": "end"}
        >>> study = Study(model=model, clock={"stop": 6, "step": 2}, outputs=at_end)
        >>> int(simulate(study).herd__size.item())
        64
    """

    model: Any
    _: KW_ONLY
    hooks: Sequence[Any] = ()
    validate: Literal["inputs", "all"] | None = "inputs"
    integer_clock: bool = False
    label: str | None = None
    attrs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, metadata=HARMLESS)

    def definition(self) -> dict[str, Any]:
        classes = sorted(_declared_classes(self.model).items())
        return super().definition() | {"model": classes, "hooks": self._hooks()}

    def adapt(self) -> Adapted:
        simlab = import_extra("xsimlab", "simlab", "An xarray-simlab model")
        if not isinstance(self.model, simlab.Model):
            raise InputError(f"SimlabModel needs an xsimlab.Model, not {self.model!r}.")
        if self.validate not in ("inputs", "all", None):
            raise InputError(f"validate cannot be {self.validate!r}. Use 'inputs', 'all' or None.")
        if self.label is not None and not self.label.isidentifier():
            raise InputError(f"label cannot be '{self.label}'. Use letters, digits and _.")
        model = self.model
        inputs = {"__".join(key): key for key in model.input_vars}
        parameters = {name: _parameter(model, key) for name, key in inputs.items()}
        for name in parameters.keys() & self.attrs.keys():
            variable, annotation = parameters[name]
            parameters[name] = (
                replace(variable, attrs={**variable.attrs, **self.attrs[name]}),
                annotation,
            )
        parameters |= {name: parameter_from(-1, int) for name in self.batch_parameters()}
        if self.label:
            parameters[self.label] = parameter_from(REQUIRED)
        outputs, keys = _outputs(model)
        process = make_process(
            "SimlabModel",
            SimlabProcess,
            parameters,
            self.with_varying(outputs),
            __doc__=f"xarray-simlab: {', '.join(_declared_classes(model))}",
            _classes=_declared_classes(model),
            _inputs=inputs,
            _keys=keys,
            _hooks=self._hooks(),
            _validate=self.validate,
            _integer_clock=self.integer_clock,
        )
        return Adapted(process)

    def batch_parameters(self) -> list[str]:
        """Members have no position, so a process that asks for its own gets a parameter.

        :meta private:
        """
        asked = set().union(*map(runtime_arguments, self.model.values()))
        return [name for key, name in BATCH_PARAMETERS.items() if key in asked]

    def _hooks(self) -> list[Any]:
        try:
            return with_registered_hooks(self.hooks)
        except TypeError:
            raise InputError(
                "hooks holds something that is no hook. Decorate it with xsimlab.runtime_hook."
            ) from None


def translate_encoding(encoding: Mapping[str, Any]) -> dict[str, Any]:
    """Return the part of a Zarr 2 encoding that our stores have too."""
    ours: dict[str, Any] = {}
    if encoding.get("dtype") is not None and np.dtype(encoding["dtype"]).kind in "biufc":
        ours["dtype"] = np.dtype(encoding["dtype"]).name
    if encoding.get("fill_value") is not None:
        ours["fill_value"] = np.asarray(encoding["fill_value"]).item()
    if (codec := encoding.get("compressor", "default")) is None:
        ours["compressor"] = "none"
    elif (name := getattr(codec, "cname", getattr(codec, "codec_id", None))) in _COMPRESSORS:
        ours["compressor"] = _COMPRESSORS[name]
    return ours


def _declared_classes(model: Any) -> dict[str, type]:
    """Return the classes as the user wrote them, in the order in which they run.

    xarray-simlab's own order follows a set of strings, and so differs from one Python process to
    the next. This is the same search, with ties settled by the order of declaration.
    """
    needs, ordered = model.dependent_processes, {}

    def visit(name: str) -> None:
        if name not in ordered:
            for earlier in [other for other in needs if other in needs[name]]:
                visit(earlier)
            ordered[name] = type(model[name]).__bases__[0]

    for name in needs:
        visit(name)
    return ordered


def _variable(kind: Any, metadata: Mapping[str, Any], **options: Any) -> Variable:
    return Variable(
        kind,
        tuple(metadata.get("dims", ())),
        description=metadata.get("description") or None,
        attrs=metadata.get("attrs", {}),
        encoding=translate_encoding(metadata.get("encoding", {})),
        **options,
    )


def _parameter(model: Any, key: Key) -> tuple[Variable, Any]:
    import attr

    default = model.cache[key]["attrib"].default
    if hasattr(default, "factory"):
        default = default.factory(model[key[0]]) if default.takes_self else default.factory()
    default = REQUIRED if default is attr.NOTHING else default
    variable, annotation = parameter_from(
        _variable("param", model.cache[key]["metadata"], default=default)
    )
    # xarray-simlab declares no types, and a converter may take what the default is not.
    return variable, annotation or Any


def _outputs(model: Any) -> tuple[dict[str, Variable], dict[str, Key]]:
    """Return the variables other than inputs, and the keys of those in the model's state."""
    outputs, keys = {}, {}
    for key in sorted(set(model.all_vars) - set(model.input_vars)):
        metadata, name = model.cache[key]["metadata"], "__".join(key)
        kind = metadata["var_type"].value
        if kind == "variable":
            outputs[name], keys[name] = _variable("state", metadata), key
        elif "dims" in metadata:  # not objects and groups, nor references to them
            compute = partial(SimlabProcess.read, key=key)
            outputs[name] = _variable("diagnostic", metadata, compute=compute)
        if kind == "index":
            # One that is not named after its one dimension cannot label it, but is always saved.
            labels = metadata["dims"] == ((key[1],),)
            outputs[key[1]] = _variable("index" if labels else "state", metadata, varies=not labels)
            keys[key[1]] = key
    return outputs, keys
