"""Submitting a command, an array or a function."""

import re
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from prefect_ensemble.cluster.jobs import calls
from prefect_ensemble.cluster.jobs.commands import Command, as_words, check_programs, read_script
from prefect_ensemble.cluster.jobs.job import SKIPPED_ID, Job, Jobs, flatten, record_of
from prefect_ensemble.cluster.jobs.options import JobOptions
from prefect_ensemble.cluster.jobs.record import (
    FOLDER_VARIABLE,
    Description,
    Record,
    claim_key,
    digest,
)
from prefect_ensemble.cluster.jobs.script import success_test, write_script
from prefect_ensemble.cluster.jobs.systems.choice import choose_system
from prefect_ensemble.cluster.jobs.systems.interface import QueueSystem, logger
from prefect_ensemble.cluster.jobs.tracking import states
from prefect_ensemble.errors import InputError, suggest


@dataclass(frozen=True)
class _Work:
    """What a job does: either commands or a call."""

    label: str
    commands: Sequence[Sequence[str]] = ()
    is_array: bool = False
    call: bytes | None = None
    arguments: str = ""
    """An outline of the call's, which only a key is checked against."""
    keep_script: calls.KeepScript | None = None

    def digest(self, options: JobOptions) -> str:
        variables = sorted(options.environment.items())
        return digest(repr((self.label, self.commands, self.is_array, self.arguments, variables)))


def submit(
    command: Command,
    options: JobOptions | None = None,
    *,
    after: Jobs = None,
    key: str | None = None,
) -> Job:
    r"""Submit a program with its arguments, which no shell reads.

    It runs in the present folder, with your environment.

    Args:
        command: A list of the program and then its arguments.
        options: What it asks of the queue system, such as time and memory.
        after: The jobs that must succeed before it starts: jobs or their ids, singly or in lists.
        key: A name under which it is submitted only once. A job that has this key is returned in
            place of a new one, unless it ended without success.

    Returns:
        The `Job`, as soon as it is queued.

    Example:
        >>> from prefect_ensemble.cluster import jobs
        >>> first = jobs.submit(["sh", "-c", "echo 42 > answer.txt"], jobs.JobOptions(minutes=5))
        >>> second = jobs.submit(["cat", "answer.txt"], after=first)
        >>> _ = jobs.wait(second)
        >>> second.stdout()
        '42\n'
    """
    words = as_words(command)
    return _submit(_Work(Path(words[0]).name, [words]), options, after, key)


def submit_array(
    commands: Iterable[Command],
    options: JobOptions | None = None,
    *,
    after: Jobs = None,
    key: str | None = None,
) -> Job:
    r"""Submit many commands as one job, which succeeds if all its elements do.

    Args:
        commands: For each element, a list of the program and then its arguments.
        options: What each element asks of the queue system, such as time and memory.
        after: The jobs that must succeed before it starts: jobs or their ids, singly or in lists.
        key: A name under which it is submitted only once. A job that has this key is returned in
            place of a new one, unless it ended without success.

    Returns:
        The `Job`, as soon as it is queued.

    Example:
        >>> from prefect_ensemble.cluster import jobs
        >>> job = jobs.submit_array([["echo", site] for site in ("north", "south")])
        >>> _ = jobs.wait(job)
        >>> job.stdout(element=2)
        'south\n'
    """
    elements = [as_words(command) for command in commands]
    if not elements:
        raise InputError("The array is empty. Give at least one command.")
    return _submit(_Work(Path(elements[0][0]).name, elements, is_array=True), options, after, key)


def submit_function(
    function: Callable[..., object],
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
    options: JobOptions | None = None,
    *,
    after: Jobs = None,
    key: str | None = None,
    keep_script: calls.KeepScript = "on_failure",
) -> Job:
    """Submit a call of a function, which runs in the same Python as yours.

    Args:
        function: The function. One from a script or a notebook is sent whole, and any other is
            imported by its name.
        args: Its positional arguments.
        kwargs: Its keyword arguments.
        options: What it asks of the queue system, such as time and memory.
        after: The jobs that must succeed before it starts: jobs or their ids, singly or in lists.
        key: A name under which it is submitted only once. A job that has this key is returned in
            place of a new one, unless it ended without success.
        keep_script: When to keep call.py in the job's folder, with which you can repeat the call by
            hand: "on_failure", "always" or "never".

    Returns:
        The `Job`, whose outcome `result` fetches.

    Example:
        >>> from prefect_ensemble.cluster import jobs
        >>> jobs.result(jobs.submit_function(sorted, [[1, 3, 2]], {"reverse": True}))
        [3, 2, 1]
    """
    if keep_script not in (choices := get_args(calls.KeepScript)):
        raise InputError(f"keep_script cannot be {keep_script!r}. {suggest(keep_script, choices)}")
    call = calls.pack_call(function, args, kwargs or {})
    arguments = "" if key is None else calls.digest_of_data([list(args), kwargs or {}])
    work = _Work(calls.name_of(function), call=call, arguments=arguments, keep_script=keep_script)
    return _submit(work, options, after, key)


def _submit(work: _Work, options: JobOptions | None, after: Jobs, key: str | None) -> Job:
    options = options or JobOptions()
    system = choose_system(options.queue_system)
    predecessors = _predecessors(after, system)
    try:
        if key is None:
            return _skip(system, options) or _enqueue(system, work, options, predecessors)
        with claim_key(system.name, key) as link:
            earlier = _earlier_job(system, link, work.digest(options), key)
            if earlier and not states(earlier)[0].unsuccessful:
                logger.info("Found job %s from an earlier attempt.", earlier)
                return earlier
            # An output that an unsuccessful job left behind is no reason to skip.
            skipped = None if earlier else _skip(system, options)
            return skipped or _enqueue(system, work, options, predecessors, link)
    except OSError as error:
        raise InputError(
            f"The job's files cannot be written ({error}). Choose a log folder, or a "
            f"{FOLDER_VARIABLE}, that you may write to."
        ) from error


def _predecessors(after: Jobs, system: QueueSystem) -> list[Job]:
    jobs = [job for job in dict.fromkeys(flatten(after, system.name)) if not job.skipped]
    for job in jobs:
        if job.queue_system != system.name:
            raise InputError(
                f"A job on {system.name} cannot be queued after job {job} on {job.queue_system}. "
                "Wait for that one, then submit."
            )
    return jobs


def _skip(system: QueueSystem, options: JobOptions) -> Job | None:
    if options.creates is None or not Path(options.creates).exists():
        return None
    logger.info("Skipped, because %s exists.", options.creates)
    return Job(SKIPPED_ID, system.name)


def _earlier_job(system: QueueSystem, link: Path, work: str, key: str) -> Job | None:
    if not (record := Record.at(link)):
        return None
    job_id = record.saved_id()
    if not job_id:
        # The submitter died, or got no answer. A job that is no longer in the queue has run by
        # then, so the queue comes first and the job's own note second.
        if not (job_id := system.find(record) or record.events().started_as):
            return None
        record.save_id(job_id)
    job = Job(job_id, system.name, record.folder)
    if record.description.work != work and not states(job)[0].unsuccessful:
        raise InputError(f"The key {key!r} belongs to job {job}, which does other work. Change it.")
    return job


def _enqueue(
    system: QueueSystem,
    work: _Work,
    options: JobOptions,
    predecessors: Sequence[Job],
    key_link: Path | None = None,
) -> Job:
    commands, directives = _with_directives(system, work, options)
    if not predecessors:  # They might build the program.
        check_programs(commands, options.environment)
    unfinished, success_tests = _dependencies(system, predecessors)
    threads = {"OMP_NUM_THREADS": str(options.threads)} if options.threads else {}
    options = system.fill_in(options, directives)

    record = Record.create(system.name, _describe(work, options, predecessors))
    try:
        _prepare_log_folder(Path(options.log_folder))
        write_script(
            system,
            record,
            [calls.write_call_script(record, work.call)] if work.call else commands,
            directives=directives,
            environment={**threads, **options.environment},
            success_tests=success_tests,
        )
        if key_link:
            record.link_from(key_link)  # First, so that a retry knows what to look for.
        job_id = system.submit(record, options, unfinished)
    except (InputError, OSError):
        record.remove()
        raise
    record.save_id(job_id)
    logger.info("Submitted job %s (%s) to %s.", job_id, record.description.name, system.name)
    return Job(job_id, system.name, record.folder)


def _prepare_log_folder(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()  # Better to fail now than on the compute node.


def _with_directives(
    system: QueueSystem, work: _Work, options: JobOptions
) -> tuple[Sequence[Sequence[str]], list[str]]:
    if not options.use_directives:
        return work.commands, []
    if len({command[0] for command in work.commands}) != 1:
        raise InputError(
            "Directives are read from the one script that a job runs, and this job runs a function "
            "or several programs. Leave out use_directives (-F)."
        )
    launcher, text = read_script(work.commands[0][0])
    return [[*launcher, *command[1:]] for command in work.commands], system.directives_in(text)


def _dependencies(
    system: QueueSystem, predecessors: Sequence[Job]
) -> tuple[list[str], dict[str, str]]:
    """List the ids for the scheduler to wait for, and the script's tests of their success.

    A scheduler is not told of jobs that have ended, which it may have forgotten.
    """
    unfinished, tests = [], {}
    for job, state in zip(predecessors, states(predecessors), strict=True):
        if state.unsuccessful:
            tests[job.id] = "false"
        elif not state.ended:
            unfinished.append(job.id)
            tests[job.id] = (
                success_test(record_of(job)) if job.folder else system.success_test(job.id)
            )
    return unfinished, tests


def _describe(work: _Work, options: JobOptions, predecessors: Sequence[Job]) -> Description:
    name = re.sub(r"[^\w.+-]", "", work.label, flags=re.ASCII)[:100]
    return Description(
        name=options.name or (name if name[:1].isalpha() else f"job{name}"),
        work=work.digest(options),
        array_size=len(work.commands) if work.is_array else None,
        log_folder=str(Path(options.log_folder).absolute()),
        predecessors=[str(job.folder) for job in predecessors if job.folder],
        keep_script=work.keep_script,
    )
