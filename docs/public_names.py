"""Prints reference/python.md, from the signatures and the first lines of the docstrings.

After changing one, run: python docs/public_names.py > docs/reference/python.md
The site has the whole docstrings in its place, for which conf.py calls `page(directives)`.
"""

import importlib
import inspect
import textwrap
from collections.abc import Callable
from typing import Any

from prefect_ensemble import Study

OPENING = """\
<!-- Made by docs/public_names.py. Edit the docstrings, and not this page. -->

# Python

This page lists every public name, under the module to import it from. These names stay supported in
later releases, and all others may change. Python's `help` explains each argument and gives an
example, and so does this page in the site that `make docs` builds.
"""
# Each module's names, in the order in which a reader needs them.
NAMES = {
    "prefect_ensemble": """
        Study simulate open_results export_results debug check calibrate sensitivity posterior
        to_arviz storage_options Process param state diagnostic index Context Model link group
        FunctionModel ExternalProgram BmiModel SimlabModel study_from_setup EnsembleError InputError
    """,
    "prefect_ensemble.flows": """
        run_ensemble advance_ensemble Summary MembersFailedError score calibrate sensitivity
        posterior load_graph serve study_flow calibration_flow sensitivity_flow posterior_flow
    """,
    "prefect_ensemble.tasks": """
        set_up create_store run_batches run_batch write_results archive_checkpoints finalize_store
        export_results STORE_CONTENTS EnsembleTaskRunner
    """,
    "prefect_ensemble.blocks": "EnsembleStore EnsembleCluster",
    "prefect_ensemble.graph": """
        open_graph load_graph drop_graph Graph Neighbours FeatureType GraphUnavailableError
    """,
    "prefect_ensemble.cluster.jobs": """
        submit submit_array submit_function JobOptions wait result states cancel find_job Job
        JobState JobError WaitTimeoutError QueueUnavailableError
    """,
    "prefect_ensemble.tasks.jobs": """
        run_job submit_job submit_array submit_function wait_for_jobs job_result job_states job_logs
        cancel_jobs cancel_jobs_of_flow
    """,
}
STARS = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}


def public(module: str) -> dict[str, Any]:
    """Give each name's object, or the function of a flow or a task."""
    found = {name: getattr(importlib.import_module(module), name) for name in NAMES[module].split()}
    return {name: getattr(each, "fn", each) for name, each in found.items()}


def is_called_by_users(target: Any) -> bool:
    return "Args:" in (target.__doc__ or "") if inspect.isclass(target) else callable(target)


def spelling(argument: inspect.Parameter) -> str:
    if argument.default is argument.empty:
        return STARS.get(argument.kind, "") + argument.name
    is_plain = isinstance(argument.default, None | int | float | str | tuple)
    return f"{argument.name}={repr(argument.default) if is_plain else '...'}"


def arguments(target: Any) -> str:
    if not is_called_by_users(target):
        return ""
    taken = list(inspect.signature(target).parameters.values())
    if target is Study:
        return "(**keys)"
    if hasattr(target, "model_fields"):
        taken = [each for each in taken if each.name in target.model_fields]
    words = [spelling(each) for each in taken]
    kinds = [each.kind for each in taken]
    if inspect.Parameter.KEYWORD_ONLY in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds:
        words.insert(kinds.index(inspect.Parameter.KEYWORD_ONLY), "*")
    return f"({', '.join(words)})"


def summaries(module: str) -> str:
    lines = (
        f"- `{name}{arguments(target)}`: {inspect.getdoc(target).splitlines()[0]}"
        for name, target in public(module).items()
    )
    return "".join(f"{textwrap.fill(line, 100, subsequent_indent='  ')}\n" for line in lines)


def directive(name: str, target: Any) -> str:
    if inspect.isclass(target):
        return f".. auto{'exception' if issubclass(target, Exception) else 'class'}:: {name}\n"
    return (
        f".. autofunction:: {name}\n"
        if callable(target)
        else f".. autodata:: {name}\n   :no-value:\n"
    )


def directives(module: str) -> str:
    listed = "".join(directive(*each) for each in public(module).items())
    return f"```{{eval-rst}}\n.. currentmodule:: {module}\n{listed}```\n"


def page(describe: Callable[[str], str] = summaries) -> str:
    return "\n".join([OPENING, *(f"## {module}\n\n{describe(module)}" for module in NAMES)])


if __name__ == "__main__":
    print(page(), end="")
