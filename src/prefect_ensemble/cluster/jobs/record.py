"""What is kept on the shared file system about each job.

Schedulers forget: Slurm after five minutes, and Grid Engine at once for a job that never started.
So a job's script notes its own progress here, and the outcome is saved when it is first seen.

    <jobs folder>/<queue system>/
        by-id/<id>, by-key/<digest>      links to records
        by-group/<digest>/<id>           likewise
        records/<random name>/
            job.json                     what was submitted, and the version of this layout
            script/<job name>            the job script
            inherited.env, added.env     its variables, where the queue system does not pass them
            events/                      empty files, whose names say all
            id, outcome                  once they are known
            clusters                     those that Slurm was asked for, if any
            messages                     what the queue system itself printed
            call.py, result.pickle       for a Python function
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from prefect_ensemble.cluster.jobs.state import JobState
from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.format import stored
from prefect_ensemble.io.atomic import replacing, write_atomically

FORMAT_VERSION = 1
FOLDER_VARIABLE = "PREFECT_ENSEMBLE_JOBS_FOLDER"


def folder_of(queue_system: str) -> Path:
    root = Path(os.environ.get(FOLDER_VARIABLE) or "~/.prefect-ensemble/jobs")
    root = root.expanduser().absolute()
    if special := re.search(r"[$%,:\\\x00-\x1f]", str(root)):
        raise InputError(
            f"Jobs cannot be recorded in {root}, because schedulers give {special[0]!r} in a path "
            f"a meaning of their own. Set {FOLDER_VARIABLE} to another folder."
        )
    return root / queue_system


@dataclass(frozen=True)
class Description:
    name: str
    work: str
    """A digest of the commands or the call, and of the variables that were added."""
    array_size: int | None
    log_folder: str
    predecessors: list[str]
    """The folders of their records."""
    keep_script: str | None
    """None unless the job calls a function."""

    @property
    def size(self) -> int:
        return self.array_size or 1


@dataclass(frozen=True)
class Events:
    """What has been noted so far. `script.py` writes most of it."""

    started_as: str | None
    """The job's id, once its script has begun."""
    exit_codes: dict[int, int]
    """By element, counted from 1."""
    blocked: bool
    cancelled: bool


@dataclass(frozen=True)
class Record:
    folder: Path

    @classmethod
    def create(cls, queue_system: str, description: Description) -> Self:
        records = folder_of(queue_system) / "records"
        records.mkdir(parents=True, exist_ok=True)
        # Private to the user, as mkdtemp makes it: commands and variables may hold secrets.
        record = cls(Path(tempfile.mkdtemp(prefix="", dir=records)))
        content = {"version": FORMAT_VERSION, **stored(description)}
        write_atomically(record.folder / "job.json", json.dumps(content, indent=2).encode())
        record.script.parent.mkdir()
        record.events_folder.mkdir()
        return record

    @classmethod
    def by_id(cls, queue_system: str, job_id: str) -> Self | None:
        return cls.at(folder_of(queue_system) / "by-id" / job_id)

    @classmethod
    def at(cls, path: Path) -> Self | None:
        """Open the record that is at a path or linked from it, or return None if it is deleted."""
        if not path.is_dir():
            return None
        return cls(path.readlink() if path.is_symlink() else path)

    @cached_property
    def description(self) -> Description:
        try:
            content = json.loads((self.folder / "job.json").read_bytes())
        except (OSError, ValueError) as error:
            raise EnsembleError(
                f"The job's record in {self.folder} cannot be read ({error}). Submit the job again."
            ) from error
        if (version := content.pop("version")) != FORMAT_VERSION:
            raise EnsembleError(
                f"The job's record in {self.folder} has format {version}, and this is a reader of "
                f"format {FORMAT_VERSION}. Use the prefect-ensemble that submitted the job."
            )
        return Description(**content)

    @property
    def queue_system(self) -> str:
        return self.folder.parents[1].name

    @property
    def created_at(self) -> float:
        return (self.folder / "job.json").stat().st_mtime

    @property
    def script(self) -> Path:
        # Schedulers name a job after its script, unless an option or a directive says otherwise.
        return self.folder / "script" / self.description.name

    @property
    def inherited_variables(self) -> Path:
        return self.folder / "inherited.env"

    @property
    def added_variables(self) -> Path:
        return self.folder / "added.env"

    @property
    def events_folder(self) -> Path:
        return self.folder / "events"

    @property
    def messages(self) -> Path:
        return self.folder / "messages"

    @property
    def call_script(self) -> Path:
        return self.folder / "call.py"

    @property
    def call_result(self) -> Path:
        return self.folder / "result.pickle"

    def events(self) -> Events:
        names = "\n".join(path.name for path in self.events_folder.iterdir())
        started = re.search(r"(?m)^started\.(\d+)$", names)
        exits = re.findall(r"(?m)^exit\.(\d+)\.(\d+)$", names)
        return Events(
            started_as=started[1] if started else None,
            exit_codes={int(element): int(code) for element, code in exits},
            blocked="blocked" in names,
            cancelled="cancelled" in names,
        )

    def note_cancelled(self) -> None:
        (self.events_folder / "cancelled").touch()

    def saved_id(self) -> str | None:
        return self._read("id")

    def save_id(self, job_id: str) -> None:
        self.link_from(self.folder.parents[1] / "by-id" / job_id)
        write_atomically(self.folder / "id", job_id.encode())

    def saved_clusters(self) -> list[str]:
        return (self._read("clusters") or "").split()

    def save_clusters(self, clusters: list[str]) -> None:
        write_atomically(self.folder / "clusters", " ".join(clusters).encode())

    def saved_outcome(self) -> JobState | None:
        outcome = self._read("outcome")
        return JobState(outcome) if outcome else None

    def save_outcome(self, state: JobState) -> None:
        write_atomically(self.folder / "outcome", state.encode())

    def seconds_missing(self, now: float) -> float:
        """Give the time since any process first found the job missing from the queue."""
        if first := self._read("missing-since"):
            return now - float(first)
        write_atomically(self.folder / "missing-since", str(now).encode())
        return 0

    def link_from(self, link: Path) -> None:
        """Link to this record, replacing any older link, because schedulers use ids again."""
        link.parent.mkdir(parents=True, exist_ok=True)
        with replacing(link) as draft:
            draft.symlink_to(self.folder)

    def remove(self) -> None:
        shutil.rmtree(self.folder)

    def _read(self, name: str) -> str | None:
        try:
            return (self.folder / name).read_text()
        except FileNotFoundError:
            return None


def digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


@contextmanager
def claim_key(queue_system: str, key: str) -> Iterator[Path]:
    """Yield the path of a key's link, locked against every other thread and process."""
    link = folder_of(queue_system) / "by-key" / digest(key)
    link.parent.mkdir(parents=True, exist_ok=True)
    with link.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield link
