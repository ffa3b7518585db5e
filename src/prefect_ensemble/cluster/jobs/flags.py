"""Job options as command-line flags. The short ones are those of fsl_sub."""

import argparse
import os
import re
from collections.abc import Mapping
from typing import Any

from prefect_ensemble.errors import InputError

_GIGABYTES = {"K": 2**-20, "M": 2**-10, "G": 1, "T": 2**10}
# Where the values lie in a parser's result, apart from those of the script's own flags.
_DEFAULTS, _GIVEN = "job_option_defaults", "job_option:"


def add_flags(parser: argparse.ArgumentParser, defaults: Mapping[str, Any], prefix: str) -> None:
    parser.set_defaults(**{_DEFAULTS: defaults})
    group = parser.add_argument_group("job options")

    def add(short: str, long: str, option: str, summary: str, **details: Any) -> None:
        names = [short] if short and not prefix else []
        if defaults.get(option):
            summary += f" (default: {defaults[option]})".replace("%", "%%")
        group.add_argument(
            *names,
            f"--{prefix}{long}",
            dest=_GIVEN + option,
            default=argparse.SUPPRESS,
            help=summary,
            **details,
        )

    add(
        "", "queue-system", "queue_system", "where to submit: sge, slurm or local", metavar="SYSTEM"
    )
    add(
        "-T",
        "minutes",
        "minutes",
        "the job's time limit, in minutes",
        metavar="MINUTES",
        type=float,
    )
    add(
        "-q",
        "queue",
        "queue",
        "the queue of Grid Engine, or the partition of Slurm",
        metavar="QUEUE",
    )
    add(
        "-a",
        "arch",
        "architecture",
        "the architecture for Grid Engine, or a node's feature for Slurm",
        metavar="ARCH",
    )
    add(
        "-p",
        "priority",
        "priority",
        "the priority: 0 is normal, and less is lower",
        metavar="NUMBER",
        type=int,
    )
    add("-M", "mail-to", "mail_to", "the address that gets mail about the job", metavar="ADDRESS")
    add(
        "-m",
        "mail-events",
        "mail_events",
        "when to send mail: b (begin), e (end), a (abort), s (suspend) or n (never)",
        metavar="beasn",
    )
    add("-N", "name", "name", "the name of the job and its logs", metavar="NAME")
    add(
        "-R",
        "memory",
        "memory_gb",
        "the memory of the whole job, in GB or such as 500M",
        metavar="GB",
        type=_gigabytes,
    )
    add("-l", "log-folder", "log_folder", "the folder for the job's output", metavar="FOLDER")
    add(
        "-s",
        "threads",
        "parallel",
        "how many threads it needs, with Grid Engine's parallel environment in front",
        metavar="[ENVIRONMENT,]THREADS",
        type=_parallel,
    )
    add(
        "",
        "export",
        "exports",
        "set a variable in the job; may be repeated",
        metavar="NAME[=VALUE]",
        type=_variable,
        action="append",
    )
    add(
        "-F",
        "use-directives",
        "use_directives",
        "obey the #$ or #SBATCH lines of the script",
        action="store_true",
    )
    add("", "creates", "creates", "skip the job if this path exists", metavar="PATH")
    add(
        "",
        "extra",
        "extras",
        f"one more word for qsub or sbatch, as in --{prefix}extra=--account=lab; may be repeated",
        metavar="WORD",
        action="append",
    )


def read_flags(arguments: argparse.Namespace) -> dict[str, Any]:
    parsed = vars(arguments)
    if _DEFAULTS not in parsed:
        raise InputError(
            "These arguments hold no job options. Call JobOptions().add_to(parser) before parsing."
        )
    options: dict[str, Any] = parsed[_DEFAULTS] | {
        name.removeprefix(_GIVEN): value
        for name, value in parsed.items()
        if name.startswith(_GIVEN)
    }
    options |= options.pop("parallel", {})
    options["environment"] = {**options["environment"], **dict(options.pop("exports", ()))}
    options["extra_arguments"] = (*options["extra_arguments"], *options.pop("extras", ()))
    return options


def _gigabytes(text: str) -> float:
    match = re.fullmatch(r"(\d*\.?\d+) ?(?:([KMGT])I?B?)?", text.upper())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is no size. Give one such as 4, 4G or 500M.")
    return float(match[1]) * _GIGABYTES[match[2] or "G"]


def _parallel(text: str) -> dict[str, str | int]:
    environment, _, threads = text.rpartition(",")
    if not threads.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} has no number of threads. Give 4 or smp,4.")
    if not environment:
        return {"threads": int(threads)}
    return {"threads": int(threads), "parallel_environment": environment}


def _variable(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if has_value:
        return name, value
    if name not in os.environ:
        raise argparse.ArgumentTypeError(f"{name!r} is not set. Give {name}=VALUE.")
    return name, os.environ[name]
