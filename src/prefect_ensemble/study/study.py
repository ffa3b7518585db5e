"""The study: one object behind the YAML file and the Python API."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, PrivateAttr

from prefect_ensemble.errors import InputError
from prefect_ensemble.study.clock import ClockSpec
from prefect_ensemble.study.cluster import Cluster
from prefect_ensemble.study.document import Document, read_document
from prefect_ensemble.study.help import OwnMethodsOnly, with_keys_in_help
from prefect_ensemble.study.notation import Count, Listed, Moment, Seconds
from prefect_ensemble.study.observations.sections import ValidationSet
from prefect_ensemble.study.options import (
    Assimilate,
    Checkpointing,
    Encoding,
    OutputSpec,
    PathText,
    Perturbation,
    Sample,
    StartFrom,
    Watch,
)
from prefect_ensemble.study.ranges.section import Ranged
from prefect_ensemble.study.searches import Calibration, Posterior, Sensitivity
from prefect_ensemble.study.section import Section, under


@with_keys_in_help
class Study(Section, metaclass=OwnMethodsOnly):
    """A model, a clock, the members to run, the outputs to save and the store to put them in.

    A study is a YAML or JSON file, or this object with the same keys. Only `model` is required. A
    key that has keys of its own, such as `clock`, takes a dict. The manual's page "Study keys"
    describes those. Run a study with `simulate`, or with the flow `run_ensemble`.

    Raises:
        InputError: A key is unknown, or its value is of the wrong kind.

    Example:
        >>> from prefect_ensemble import Study, simulate
        >>> study = Study(
        ...     model="sir",
        ...     clock={"start": 0, "stop": 60, "step": 0.5},
        ...     parameters={"population": 5000},
        ...     sweep={"beta": [0.3, 0.5], "gamma": {"linspace": [0.1, 0.2, 3]}},
        ...     outputs={"variables": ["infected"], "every": 1},
        ...     store="results/epidemic.zarr",
        ... )
        >>> dict(simulate(study).infected.sizes)
        {'member': 6, 'time': 61}
    """

    # Prefect's forms and editors would show the whole docstring.
    model_config = ConfigDict(
        json_schema_extra={"description": "A model, the members to run and the outputs to save."}
    )

    model: Any = Field(
        description="The model to run: `file.py:name`, `package.module:name`, or an installed "
        "model such as `sir`. That may name a `Process`, a `Model`, a function, an xarray-simlab "
        "model, or a declaration such as `ExternalProgram` or `BmiModel`. From Python, give the "
        "object itself."
    )
    clock: ClockSpec | None = Field(
        None,
        description="The times through which every member steps, as in "
        "`{start: 0, stop: 10, step: 0.1}`. A model that takes steps needs this.",
    )
    # Not shown, as an address among them may hold a password.
    parameters: dict[str, Any] = Field(
        {},
        repr=False,
        description="The values that are the same for every member, by the parameter's name. Each "
        "is a number, text, a list, an input such as `{file: rain.csv}`, or a graph such as "
        "`{graph: roads.txt, directed: false}`. The others keep the model's defaults.",
    )
    sweep: dict[str, Any] = Field(
        {},
        description="The values to try for each parameter, as a list or a spacing such as "
        "`{linspace: [0, 1, 11]}`. Every combination of them is run.",
    )
    cases: Any = Field(
        None,
        description="Members that you list one by one, as in "
        "`[{rate: 0.1}, {rate: 0.5, depth: 2}]`, or a table's file with a row for each. From "
        "Python, a DataFrame will do. `{store: other.zarr}` takes that store's members.",
    )
    sample: Sample | None = Field(
        None,
        description="Members that are drawn from ranges, as in `{n: 100, ranges: {rate: [0, 1]}}`. "
        "The cases, the sample, the sweep and the replicates are all crossed with each other.",
    )
    replicates: Count = Field(
        1,
        ge=1,
        description="How often each parameter set is run, each time with other random numbers.",
    )
    seed: Count = Field(
        0,
        ge=0,
        lt=2**63,
        description="The whole number that fixes the sample, the searches and every member's "
        "random numbers.",
    )
    noise: Literal["independent", "common"] = Field(
        "independent",
        description="With `independent`, every member has random numbers of its own. With "
        "`common`, the members of one replicate share them, whatever their parameters. Filters and "
        "posteriors refuse that.",
    )
    perturb: dict[str, Perturbation] = Field(
        {},
        description="Noise on inputs and states, drawn anew in each step, as in "
        "`{rain: {lognormal: 0.3}, storage: {normal: 0.5}}`.",
    )
    start_from: StartFrom | None = Field(
        None, description="Another study's store, from whose final state the members start."
    )
    outputs: Listed[OutputSpec] | None = Field(
        None,
        description="Which variables to save, and when, as in `[{variables: [flow], every: 1d}]`. "
        "By default every state is saved at every step.",
    )
    encoding: dict[str, Encoding] = Field(
        {}, description="The type, compression and chunks of each output, by its name."
    )
    store: PathText | None = Field(
        None,
        description="The Zarr store for the results: a path or an `s3://` URL. The commands and "
        "the flows need this. `{date}` in it stands for the date of a scheduled run, and takes a "
        "format of strftime's, as in `{date:%Y/%m}`.",
    )
    run_date: Moment | None = Field(
        None,
        description="The date that `{date}` stands for, such as `2025-03-01`, to run the study for "
        "a day of your choice. By default it is the date of a scheduled run, or else today.",
    )
    retries: Count = Field(
        2,
        ge=0,
        le=100,
        description="How many more tries a member gets after it has failed, up to 100.",
    )
    timeout: Seconds | None = Field(
        None,
        gt=0,
        lt=1e9,
        description="The time limit for one try of one member, such as `90s`, `10min` or `2h`. By "
        "default there is none.",
    )
    checkpoint: Checkpointing = Field(
        Checkpointing(),
        description="When the members' states are saved, and which of those checkpoints are kept.",
    )
    watch: Watch = Field(
        Watch(),
        description="Further files whose change makes the results stale, and those whose change "
        "does not.",
    )
    batch_size: Count | None = Field(
        None,
        ge=1,
        description="The most members in one Prefect task, in whole blocks of the store. By "
        "default it follows from the measured cost of a member.",
    )
    cluster: Cluster = Field(
        Cluster(),
        description="Where the members run, as in `{workers: 4}`. By default there is a worker for "
        "each core of this machine.",
    )
    validation: Listed[ValidationSet] = Field(
        [],
        description="Sets of observations against which members are scored, as in `[{name: gauge, "
        "file: flow.csv, compare: flow}]`.",
    )
    assimilate: Assimilate | None = Field(
        None,
        description="The observations that the members take in while they run, and what those may "
        "change.",
    )
    tensorboard: PathText | None = Field(
        None,
        description="A folder in which scores are logged for TensorBoard while a run goes on. This "
        "needs the `tensorboard` extra, and each store needs a folder of its own.",
    )
    calibrate: Calibration | None = Field(
        None, description="The ranges in which the command or flow `calibrate` seeks the best fit."
    )
    sensitivity: Sensitivity | None = Field(
        None,
        description="The ranges over which the command or flow `sensitivity` finds which "
        "parameters matter.",
    )
    posterior: Posterior | None = Field(
        None, description="The priors from which the command, function or flow `posterior` starts."
    )

    _file: Path | None = PrivateAttr(None)
    _document: Document | None = PrivateAttr(None)
    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    def __init__(self, /, **keys: Any) -> None:
        with under(None):
            super().__init__(**keys)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], settings: Iterable[str] = ()) -> Self:
        """Read a study from a YAML or JSON file.

        Args:
            path: The file. The study's relative paths start in its folder.
            settings: Changes to what the file says, such as `clock.stop=20`. A name that is no key
                of a study, as in `beta=0.3`, sets that parameter.

        Example:
            >>> from pathlib import Path
            >>> _ = Path("flu.yaml").write_text("{model: sir, clock: {stop: 10, step: 1}}")
            >>> flu = Study.from_file("flu.yaml", ["clock.stop=20", "beta=0.3"])
            >>> flu.name, flu.clock.stop, flu.parameters
            ('flu', 20.0, {'beta': 0.3})
        """
        file = Path(path).expanduser()
        with under(file):
            document = read_document(file, settings)
            study = cls(**document.values(cls.model_fields))
        study._file, study._folder, study._document = file, file.absolute().parent, document
        return study

    @property
    def ranged(self) -> dict[str, Ranged]:
        """The sections that draw from ranges, by their keys.

        :meta private:
        """
        return {key: each for key, each in self if isinstance(each, Ranged)}

    def replace(self, /, **keys: Any) -> Self:
        """Make a checked copy of the study, with some keys replaced.

        Args:
            **keys: The new values. Each replaces the whole of its key, and None restores its
                default.

        Example:
            >>> study.replace(sweep={"beta": [0.4]}, replicates=10).sweep
            {'beta': [0.4]}
        """
        study = type(self)(**{**dict(self), **keys})
        study._file, study._folder, study._document = self._file, self._folder, self._document
        return study

    @property
    def name(self) -> str:
        """What its runs are called, which is the stem of its file, or else of its store.

        A file that is called study.yaml gives the name of its folder.
        """
        if self._file and self._file.stem == "study":
            return self._folder.resolve().name or "study"
        return Path(self._file or self.store or "study").stem

    @property
    def file(self) -> Path | None:
        """The file that the study was read from, if any."""
        return self._file

    @property
    def folder(self) -> Path:
        """Where its relative paths start, which is beside its file, or else where it was made."""
        return self._folder

    @property
    def located_cluster(self) -> Cluster:
        """`cluster`, with paths that do not depend on the working folder.

        :meta private:
        """
        return self.cluster.located(self.locate)

    def scale_column(self, spec: ValidationSet) -> str | None:
        """The column that gives the scale of a set's errors, if one does.

        :meta private:
        """
        estimated = [
            name for each in (self.posterior, self.calibrate) if each for name in each.ranges
        ]
        return spec.error.column(estimated) if spec.error else None

    def locate(self, place: str) -> str:
        """Give the full form of a path that the study names.

        Args:
            place: A path, which starts at the study's `folder` if it is relative. A URL is returned
                as it is.

        Example:
            >>> study.locate(study.store) == str(study.folder / "results" / "epidemic.zarr")
            True
        """
        if "\0" in place:
            raise InputError(f"{place!r} is no path: it holds a NUL character. Remove that.")
        # Unlike Path's, this leaves ~name alone where there is no such user.
        return place if "://" in place else str(self._folder / os.path.expanduser(place))  # noqa: PTH111


def as_study(study: Study | str | os.PathLike[str]) -> Study:
    """Read a study if it is given as the path of its file."""
    return study if isinstance(study, Study) else Study.from_file(study)
