"""The sections of a study that name observations, and how members are judged by them."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, field_validator, model_validator

from prefect_ensemble.errors import suggest
from prefect_ensemble.study.clock import Clock, ClockSpec
from prefect_ensemble.study.inputs.spec import InputSpec
from prefect_ensemble.study.notation import Count, Label, Listed, Real
from prefect_ensemble.study.observations.errors import ErrorModel
from prefect_ensemble.study.section import Section, also_written_as, under

MEMBER_METRICS = ("rmse", "mae", "bias", "nse", "kge", "correlation")
LOG_NSE = "log_nse"
"""No default, as it needs values above 0. A function of the user's may have this name too."""
ENSEMBLE_METRICS = ("crps", "coverage")
COUNT = "count"
"""Stored beside the metrics: how many observations each member has a value for."""

Metric = str | Callable[..., Any]


class ScoreName(NamedTuple):
    set: str
    variable: str
    metric: str

    def __str__(self) -> str:
        return "__".join(self)


def forecast_name(set_name: str, variable: str) -> str:
    """Name the output that has a variable's values from before a filter's update."""
    return f"{set_name}__{variable}__forecast"


def metric_name(metric: Metric) -> str:
    if isinstance(metric, str):
        return metric.rpartition(":")[2]
    return getattr(metric, "__name__", type(metric).__name__)


def _pairs(given: Any) -> Any:
    """Pair outputs with observed columns. A name alone is that of both."""
    if isinstance(given, str):
        return {given: given}
    is_names = isinstance(given, list | tuple) and all(isinstance(each, str) for each in given)
    if isinstance(given, dict):  # a column may be given by its number
        return {name: str(each) if type(each) is int else each for name, each in given.items()}
    return {name: name for name in given} if is_names else given


_Pairs = Annotated[
    dict[str, str],
    BeforeValidator(_pairs, json_schema_input_type=dict[str, str | int] | list[str] | str),
]


class Window(Section):
    """The first and last time of the observations to use. A pair such as `[0, 10]` will do.

    The times are those that the file has, before any `shift`, and in UTC if it has a time zone.
    A date alone is its midnight.
    """

    model_config = also_written_as("array")

    start: Label | None = Field(
        None, description="The first time to use. By default there is no limit."
    )
    stop: Label | None = Field(
        None, description="The last time to use. By default there is no limit."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_pair(cls, given: Any) -> Any:
        if not isinstance(given, list | tuple):
            return given
        if len(given) != 2:
            raise ValueError("give the first and the last time, as in [0, 10].")
        return {"start": given[0], "stop": given[1]}

    def rows_within(self, positions: NDArray[Any], clock: Clock, slack: float) -> NDArray[np.intp]:
        """List the rows whose positions on the clock do not lie outside the window."""
        with under("window"):
            start = -np.inf if self.start is None else clock.position_of(self.start)
            stop = np.inf if self.stop is None else clock.position_of(self.stop)
        return np.flatnonzero(~((positions < start - slack) | (positions > stop + slack)))


class Rerun(Section):
    """Other inputs, on which the best members are run again before this set scores them."""

    best: Count = Field(10, ge=1, le=100_000, description="How many of the best members run again.")
    clock: ClockSpec | None = Field(
        None, description="The clock for that run. By default it is the study's."
    )
    parameters: dict[str, Any] = Field(
        {},
        repr=False,
        description="The values and inputs that differ from the study's `parameters`.",
    )


class ValidationSet(InputSpec):
    """Each entry of `validation` is a set of observations against which members are scored.

    Observations are matched to snapshots and grid points by their labels, and nothing is
    interpolated. Those that are missing, or that match no output, are skipped and counted.
    """

    name: str = Field(
        pattern=r"^[^\W_]([\w-]*[^\W_])?$",
        max_length=60,
        coerce_numbers_to_str=True,
        description="The set's name, of letters, digits, `-` and `_`. Its scores are stored as "
        "`<name>__<variable>__<metric>`.",
    )
    compare: _Pairs = Field(
        min_length=1,
        description="For each output, the observed column or variable, as in `{infected: in_bed}`. "
        "A name alone stands for both.",
    )
    metrics: Listed[Any] = Field(
        list(MEMBER_METRICS),
        min_length=1,
        description="Any of `rmse`, `mae`, `bias`, `nse`, `log_nse`, `kge` and `correlation` for "
        "each member, and of `crps` and `coverage` for the ensemble. A function of your own is "
        "`file.py:name` or `package.module:name`.",
    )
    window: Window = Field(
        Window(),
        description="The first and last time to use, as in `[2013-01-01, null]`. By default all "
        "are used.",
    )
    error: ErrorModel | None = Field(
        None,
        description="How the observations scatter about the model, as in `{normal: 2.0}`. "
        "`posterior` and `assimilate` need this.",
    )
    interval: Real = Field(
        0.9, gt=0, le=1, description="The central share of the members that `coverage` tests."
    )
    include_error: bool | None = Field(
        None,
        description="Whether `crps` and `coverage` add the observations' error to the members. By "
        "default they do for a posterior and for a study that starts from one.",
    )
    same_units: bool = Field(
        False,
        description="Whether to take the observations' units for those of the outputs, although "
        "they are written differently. Otherwise such a set is refused.",
    )
    live_observations: Count | None = Field(
        None,
        ge=1,
        description="The most observations to use for the scores that are shown during a run, "
        "evenly spread. By default all are used.",
    )
    rerun: Rerun | None = Field(
        None,
        description="Other inputs, on which the best members are run again before this set scores "
        "them.",
    )

    @field_validator("metrics")
    @classmethod
    def _known_metrics(cls, metrics: list[Any]) -> list[Any]:
        built_in = (*MEMBER_METRICS, *ENSEMBLE_METRICS)
        for metric in metrics:
            if callable(metric) or (isinstance(metric, str) and ":" in metric):
                name = metric_name(metric)
                if name in (*built_in, COUNT) or not name.isidentifier():
                    raise ValueError(f"a function of yours cannot be named '{name}'. Rename it.")
            elif metric not in (known := (*built_in, LOG_NSE)):
                raise ValueError(
                    f"there is no metric '{metric}'. {suggest(metric, known)} "
                    "For your own, write file.py:function."
                )
        if len(set(map(metric_name, metrics))) < len(metrics):
            raise ValueError("two metrics have the same name. Keep one.")
        return metrics

    @model_validator(mode="after")
    def _no_keys_of_forcing(self) -> Self:
        if self.variable is not None:
            raise ValueError(f"name it under compare, as in compare: {{output: {self.variable}}}.")
        if self.fill is not None:
            raise ValueError("missing observations are skipped, never filled. Remove fill.")
        return self

    @property
    def member_metrics(self) -> list[str]:
        """The metrics of single members. If the set lists none, they are ranked by RMSE."""
        names = [name for name in map(metric_name, self.metrics) if name not in ENSEMBLE_METRICS]
        return names or [MEMBER_METRICS[0]]

    @property
    def ensemble_metrics(self) -> list[str]:
        return [name for name in ENSEMBLE_METRICS if name in self.metrics]

    @property
    def member_scores(self) -> list[ScoreName]:
        return [
            ScoreName(self.name, variable, metric)
            for variable in self.compare
            for metric in self.member_metrics
        ]
