"""What a job asks of its queue system."""

import argparse
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Self

from prefect_ensemble.cluster.jobs import flags
from prefect_ensemble.errors import InputError

# Field: the pattern that its text must match, and the same in words.
_TEXT_RULES = {
    "name": (r"\w[\w.+-]{0,199}", "up to 200 letters, digits and _ . + -, such as 'fit-2'"),
    "queue": (r"[\w.@*,+-]+", "a queue's name, such as 'short.q'"),
    "architecture": (r"[\w.*|&!()+-]+", "a name such as 'lx-amd64'"),
    "parallel_environment": (r"[\w.*+-]+", "a name such as 'smp'"),
    "mail_to": (r"\w[\w.@+,=%'-]*", "an address such as 'ada@example.org'"),
    "mail_events": (r"[beas]+|n", "letters of b (begin), e (end), a (abort), s (suspend), or n"),
}


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    """What a job asks of its queue system. Whatever is None is left to that system.

    One object serves any number of jobs, and `dataclasses.replace` makes a variant of it.

    Args:
        queue_system: `sge`, `slurm` or `local`. By default it is the value of
            `PREFECT_ENSEMBLE_QUEUE_SYSTEM`, or else the scheduler that this machine is set up for,
            or else `local`.
        minutes: The time limit.
        queue: The queue of Grid Engine, or the partition of Slurm.
        architecture: The architecture for Grid Engine, or a feature of the nodes for Slurm.
        priority: A whole number, of which 0 is normal and less is lower.
        mail_to: The address that gets mail about the job.
        mail_events: When mail is sent: any of the letters b (begin), e (end), a (abort) and s
            (suspend), or n for never. With an address the default is a.
        name: The name of the job and its logs. By default it is that of the program or function.
        memory_gb: The memory of the whole job, and not of each thread.
        log_folder: Where its output is written. The folder is created if it is missing.
        parallel_environment: The one that Grid Engine uses for several threads, such as `smp`.
        threads: How many cores it needs. This also sets `OMP_NUM_THREADS`.
        environment: Variables to set on top of your own.
        use_directives: The command is a script, whose `#$` or `#SBATCH` lines fill in what is not
            set here.
        creates: A path that the job makes. If it exists, the job is skipped.
        extra_arguments: Further words for `qsub` or `sbatch`, such as the account to charge.

    Example:
        >>> from prefect_ensemble.cluster.jobs import JobOptions, submit
        >>> options = JobOptions(minutes=30, memory_gb=4, log_folder="logs", creates=".")
        >>> submit(["true"], options).skipped
        True
    """

    queue_system: str | None = None
    minutes: float | None = None
    queue: str | None = None
    architecture: str | None = None
    priority: int | None = None
    mail_to: str | None = None
    mail_events: str | None = None
    name: str | None = None
    memory_gb: float | None = None
    log_folder: str | Path = "."
    parallel_environment: str | None = None
    threads: int | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    use_directives: bool = False
    creates: str | Path | None = None
    extra_arguments: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, (pattern, remedy) in _TEXT_RULES.items():
            text = getattr(self, name)
            if text is not None and not _matches(pattern, text):
                raise _refusal(name, text, remedy)
        for name in ("minutes", "memory_gb"):
            amount = getattr(self, name)
            if amount is not None and not (_is_number(amount) and 0 < amount < math.inf):
                raise _refusal(name, amount, "a number above 0")
        if self.threads is not None and not (type(self.threads) is int and self.threads > 0):
            raise _refusal("threads", self.threads, "a whole number above 0")
        if self.priority is not None and not (
            type(self.priority) is int and -1023 <= self.priority <= 1024
        ):
            raise _refusal("priority", self.priority, "a whole number from -1023 to 1024")
        if not _is_path(self.log_folder):
            raise _refusal("log_folder", self.log_folder, "a path")
        if self.creates is not None and not _is_path(self.creates):
            raise _refusal("creates", self.creates, "a path")
        if isinstance(self.extra_arguments, str) or not all(
            _matches(r"[^\x00-\x1f]*", word) for word in self.extra_arguments
        ):
            raise _refusal("extra_arguments", self.extra_arguments, "a list of one-line words")
        self._check_environment()

    def _check_environment(self) -> None:
        if not isinstance(self.environment, Mapping):
            raise _refusal("environment", self.environment, "a mapping of names to text")
        for name, value in self.environment.items():
            if not _matches(r"[A-Za-z_]\w*", name):
                raise _refusal("environment", name, "names made of letters, digits and _")
            if not _matches(r"[^\x00]*", value):
                raise _refusal(f"environment[{name}]", value, "text without NUL characters")

    def add_to(self, parser: argparse.ArgumentParser, *, prefix: str = "") -> None:
        """Give your own script a flag for every option, with this object's values as the defaults.

        Args:
            parser: The script's parser.
            prefix: With one such as "job-", the flags are `--job-queue` and so on, and the short
                ones stay free for the script.

        Example:
            >>> import argparse
            >>> parser = argparse.ArgumentParser()
            >>> JobOptions(minutes=30, queue="short.q").add_to(parser)
        """
        flags.add_flags(parser, {f.name: getattr(self, f.name) for f in fields(self)}, prefix)

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> Self:
        """Make the options that a parser found for the flags of `add_to`.

        Args:
            arguments: What the parser's `parse_args` returned.

        Example:
            >>> options = JobOptions.from_arguments(parser.parse_args(["--queue", "long.q"]))
            >>> options.queue, options.minutes
            ('long.q', 30)
        """
        return cls(**flags.read_flags(arguments))


def _matches(pattern: str, text: object) -> bool:
    return isinstance(text, str) and re.fullmatch(pattern, text, re.ASCII) is not None


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and _matches(r"[^\x00]+", os.fspath(value))


def _refusal(option: str, value: object, remedy: str) -> InputError:
    return InputError(f"The job option {option} cannot be {value!r}. Give {remedy}.")
