"""`prefect-ensemble describe`"""

import argparse
import inspect
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from prefect_ensemble.cli import terminal
from prefect_ensemble.cli.arguments import is_study_file
from prefect_ensemble.model.variables import REQUIRED, Variable
from prefect_ensemble.redaction.values import shown
from prefect_ensemble.study.loading import load_model

_SIGNS = {"ge": ">=", "gt": ">", "le": "<=", "lt": "<"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        help="the model: file.py:name, package.module:name, a name such as sir, or a study's file",
    )


def execute(arguments: argparse.Namespace) -> int:
    reference, folder = arguments.model, Path.cwd()
    if is_study_file(reference):
        from prefect_ensemble.study.study import Study

        study = Study.from_file(reference)
        reference, folder = study.model, study.folder
    model = load_model(reference, folder).model
    summaries = (
        inspect.cleandoc(each.__doc__ or "").partition("\n")[0] for each in model.processes.values()
    )
    names = (name or process.__name__ for name, process in model.processes.items())
    _show("Processes, in the order in which they run", zip(names, summaries, strict=True))
    parameters = [
        (name, _type(each), _default(name, each), each.units, _allowed(each), each.description)
        for name, each in model.parameters.items()
    ]
    header = "name", "type", "default", "units", "allowed", "description"
    _show("\nParameters", [header, *parameters])
    others = [
        (name, each.kind, _dims(each), each.units, each.description)
        for name, each in model.variables.items()
        if each.kind != "param"
    ]
    _show("\nVariables", [("name", "kind", "dimensions", "units", "description"), *others])
    return 0


def _show(heading: str, rows: Iterable[Iterable[str | None]]) -> None:
    print(heading, terminal.table([["", *(cell or "" for cell in row)] for row in rows]), sep="\n")


def _type(variable: Variable) -> str:
    if any(variable.dims):
        return f"array {_dims(variable)}"
    return variable.type.__name__ if variable.type else "any"


def _dims(variable: Variable) -> str:
    return " or ".join(f"({', '.join(dims)})" for dims in variable.dims) * any(variable.dims)


def _default(name: str, variable: Variable) -> str:
    default = variable.default
    if isinstance(default, np.ndarray):
        return f"shape {default.shape}"
    return "(required)" if default is REQUIRED else f"{shown(name, default)!r:.30}"


def _allowed(variable: Variable) -> str:
    bounds = [f"{_SIGNS[key]} {limit}" for key, limit in variable.bounds.items()]
    return ", ".join([*bounds, *map(str, variable.choices)])
