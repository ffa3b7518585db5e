"""`prefect-ensemble submit`: queue a command, and print the job's id."""

import argparse
import logging
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from prefect_ensemble.cluster import jobs
from prefect_ensemble.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False  # Or the command's own --m would be an ambiguous flag of ours.
    parser.add_argument(
        "-j",
        "--after",
        metavar="ID[,ID...]",
        action="append",
        default=[],
        help="run only when these jobs have succeeded",
    )
    parser.add_argument(
        "-t", "--array", metavar="FILE", type=Path, help="run each line of this file as an element"
    )
    parser.add_argument(
        "--key", help="submit only once: if a job has this key already, print its id"
    )
    parser.add_argument(
        "--wait", action="store_true", help="wait for the job, and exit with 1 unless it succeeds"
    )
    parser.add_argument(
        "-v",
        "--verbose",
        action="store_true",
        help="show the call of qsub or sbatch, and where the job's record is",
    )
    jobs.JobOptions().add_to(parser)
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, help="the program and its arguments, after all flags"
    )


def execute(arguments: argparse.Namespace) -> int:
    options = jobs.JobOptions.from_arguments(arguments)
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if bool(command) == bool(arguments.array):
        raise InputError("Give either a command, or -t with a file of commands.")
    after = [job_id for ids in arguments.after for job_id in ids.replace(",", " ").split()]
    if any(not ids.replace(",", " ").strip() for ids in arguments.after):
        # As in -j "$first" when submitting the first job failed.
        raise InputError("-j was given no job id. Check that the earlier job was submitted.")

    with _log_to_stderr(logging.DEBUG if arguments.verbose else logging.WARNING):
        if command:
            job = jobs.submit(command, options, after=after, key=arguments.key)
        else:
            commands = _read_commands(arguments.array)
            job = jobs.submit_array(commands, options, after=after, key=arguments.key)
        print(job.id, flush=True)
        if arguments.verbose:
            print(f"Record: {job.folder}" if job.folder else "Nothing to do.", file=sys.stderr)
        if arguments.wait:
            jobs.wait(job)
    return 0


def _read_commands(file: Path) -> list[list[str]]:
    try:
        lines = os.fsdecode(file.read_bytes()).split("\n")
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}. Check the path.") from error
    commands = []
    for number, line in enumerate(lines, start=1):
        if line.strip() and not line.lstrip().startswith("#"):
            try:
                commands.append(shlex.split(line))
            except ValueError as error:
                raise InputError(f"{file}, line {number}: {error}. Check its quotes.") from error
    return commands


@contextmanager
def _log_to_stderr(level: int) -> Iterator[None]:
    logger, handler = logging.getLogger(jobs.__name__), logging.StreamHandler()
    former_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(former_level)
