"""Telling which kind of foreign model an object is."""

import sys

from prefect_ensemble.errors import InputError
from prefect_ensemble.model.adapters.adapter import Adapter
from prefect_ensemble.model.adapters.function import FunctionModel
from prefect_ensemble.model.adapters.simlab import SimlabModel


def adapter_for(candidate: object) -> Adapter | None:
    if isinstance(candidate, Adapter):
        return candidate
    if is_simlab_model(candidate):
        return SimlabModel(candidate)
    if hasattr(candidate, "get_output_var_names"):
        raise InputError(
            "A BMI model needs its configuration. Declare it as "
            "BmiModel(TheClass, config='config.yaml'), and give that as the model."
        )
    if hasattr(candidate, "__xsimlab_cls__"):
        raise InputError("This is one xarray-simlab process. Give the xsimlab.Model that has it.")
    if callable(candidate) and not isinstance(candidate, type):
        return FunctionModel(candidate)
    return None


def is_simlab_model(candidate: object) -> bool:
    # Whoever made one has imported the library; nobody else need wait for it.
    return isinstance(candidate, getattr(sys.modules.get("xsimlab"), "Model", ()))
