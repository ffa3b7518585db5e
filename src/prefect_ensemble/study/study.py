"""The study: one object behind the YAML file and the Python API."""

import datetime
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr

from prefect_ensemble.errors import InputError
from prefect_ensemble.study.clock import ClockSpec
from prefect_ensemble.study.cluster import Cluster
from prefect_ensemble.study.document import Document, read_document
from prefect_ensemble.study.notation import Count, Seconds
from prefect_ensemble.study.observations.sections import ValidationSet, listed
from prefect_ensemble.study.options import (
    Assimilate,
    Checkpointing,
    Encoding,
    OutputSpec,
    PathText,
    Sample,
    StartFrom,
    Watch,
)
from prefect_ensemble.study.searches import Calibration, Posterior, Sensitivity
from prefect_ensemble.study.section import Section, under


def _output_entries(given: object) -> object:
    """Accept one entry alone, and plain names for variables that are saved at every step."""
    entries = given if isinstance(given, list | tuple) else [given]
    return [{"variables": [entry]} if isinstance(entry, str) else entry for entry in entries]


class Study(Section):
    """A model, a clock, the members to run, the outputs to save and the store to put them in."""

    model: Any
    clock: ClockSpec | None = None
    # Not shown, as an address among them may hold a password.
    parameters: dict[str, Any] = Field({}, repr=False)
    sweep: dict[str, Any] = {}
    cases: Any = None
    sample: Sample | None = None
    replicates: Count = Field(1, ge=1)
    seed: Count = Field(0, ge=0, lt=2**63)
    noise: Literal["independent", "common"] = "independent"
    start_from: StartFrom | None = None
    outputs: Annotated[list[OutputSpec] | None, BeforeValidator(_output_entries)] = None
    encoding: dict[str, Encoding] = {}
    store: PathText | None = None
    retries: Count = Field(2, ge=0, le=100)
    timeout: Seconds | None = Field(None, gt=0, lt=1e9)
    checkpoint: Checkpointing = Checkpointing()
    watch: Watch = Watch()
    batch_size: Count | None = Field(None, ge=1)
    cluster: Cluster = Cluster()
    validation: Annotated[list[ValidationSet], BeforeValidator(listed)] = []
    assimilate: Assimilate | None = None
    tensorboard: PathText | None = None
    calibrate: Calibration | None = None
    sensitivity: Sensitivity | None = None
    posterior: Posterior | None = None

    _file: Path | None = PrivateAttr(None)
    _document: Document | None = PrivateAttr(None)
    _date: datetime.datetime | None = PrivateAttr(None)
    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    def __init__(self, /, **keys: Any) -> None:
        with under(None):
            super().__init__(**keys)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], settings: Iterable[str] = ()) -> Self:
        """Read YAML or JSON. Each setting, such as `clock.stop=20`, overrides the file."""
        file = Path(path).expanduser()
        with under(file):
            document = read_document(file, settings)
            study = cls(**document.values(cls.model_fields))
        study._file, study._folder, study._document = file, file.absolute().parent, document
        return study

    def replace(self, /, **keys: Any) -> Self:
        """A checked copy with these keys replaced."""
        study = type(self)(**{**dict(self), **keys})
        study._file, study._folder, study._document = self._file, self._folder, self._document
        study._date = self._date
        return study

    @property
    def name(self) -> str:
        """The stem of the study's file, or else of its store. A study.yaml has its folder's."""
        if self._file and self._file.stem == "study":
            return self._folder.resolve().name or "study"
        return Path(self._file or self.store or "study").stem

    @property
    def file(self) -> Path | None:
        """The file that the study was read from, if any."""
        return self._file

    @property
    def folder(self) -> Path:
        """Where its relative paths start: beside its file, or else where it was made."""
        return self._folder

    @property
    def located_cluster(self) -> Cluster:
        """`cluster`, with paths that do not depend on the working folder."""
        return self.cluster.located(self.locate)

    def scale_column(self, spec: ValidationSet) -> str | None:
        """The column that gives the scale of a set's errors, if one does."""
        estimated = self.posterior.ranges if self.posterior else ()
        return spec.error.column(estimated) if spec.error else None

    def locate(self, place: str) -> str:
        """A URL as it is; a relative path starts at the study's file."""
        if "\0" in place:
            raise InputError(f"{place!r} is no path: it holds a NUL character. Remove that.")
        # Unlike Path's, this leaves ~name alone where there is no such user.
        return place if "://" in place else str(self._folder / os.path.expanduser(place))  # noqa: PTH111


def as_study(study: Study | str | os.PathLike[str]) -> Study:
    """Wherever a study is asked for, the path of its file will do."""
    return study if isinstance(study, Study) else Study.from_file(study)
