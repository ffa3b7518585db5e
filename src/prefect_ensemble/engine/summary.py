"""What a run did, in counts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.assimilation.record import count_replaced
from prefect_ensemble.engine.running.messages import MOST_FAILURES
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.nonfinite import describe_first, find_nonfinite
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.status import FAILED, PENDING, is_whole, read_errors, read_status
from prefect_ensemble.study.assimilation import Assimilation
from prefect_ensemble.study.members import Members


@dataclass(frozen=True)
class Failure:
    member: int
    parameters: str
    error: str
    """One line, then the traceback in the model's own code."""


@dataclass(frozen=True)
class Summary:
    """What a run did. Every member of the study is computed, cached, failed or pending.

    Attributes:
        store: The full path or URL of the store.
        members: How many members the study has.
        computed: How many this run finished.
        cached: How many were in the store already.
        failed: How many failed, after their retries.
        pending: How many were not run, because the run stopped early.
        seconds: How long the run took.
        failures: The first few failures, each with its `member`, `parameters` and `error`.
        nonfinite: How many of the computed and cached members have NaN or infinity in their
            results.
        first_nonfinite: The first of those in words, with the variable and its first such label.
        replaced: How often, in the store's whole course, a filter has replaced a member that
            failed.
        starts: How often this run started an external program, for its members and its checks. It
            is None for other kinds of model.

    Example:
        >>> from prefect_ensemble import Study
        >>> from prefect_ensemble.flows import run_ensemble
        >>> study = Study(model="sir", clock={"stop": 9, "step": 1}, replicates=3, store="sir.zarr")
        >>> summary = run_ensemble(study)
        >>> summary.members, summary.computed, summary.failed
        (3, 3, 0)
    """

    store: str
    members: int
    computed: int
    cached: int
    failed: int
    pending: int
    seconds: float
    failures: tuple[Failure, ...] = ()
    nonfinite: int = 0
    first_nonfinite: str = ""
    replaced: int = 0
    starts: int | None = None

    def __str__(self) -> str:
        counts = {"computed": self.computed, "cached": self.cached, "failed": self.failed}
        counts |= {"not run": self.pending} if self.pending else {}
        counts |= {"replaced by the filter": self.replaced} if self.replaced else {}
        listed = ", ".join(f"{count:,} {word}" for word, count in counts.items())
        listed += f"; {self.nonfinite:,} with NaN or infinity" * bool(self.nonfinite)
        if self.starts is not None:
            listed += f"; {self.starts:,} start{'s' * (self.starts != 1)} of the program"
        return f"{self.members:,} member{'s' * (self.members != 1)}: {listed}"

    def describe_nonfinite(self) -> str:
        """A sentence on the members that hold NaN or infinity.

        :meta private:
        """
        return (
            f"The results of {self.nonfinite:,} of {self.members:,} members hold NaN or infinity, "
            f"such as {self.first_nonfinite}."
        )


def summarize(
    place: Place,
    catalog: Catalog,
    members: Members,
    selection: NDArray[np.bool_],
    cached: int,
    seconds: float,
    assimilation: Assimilation | None,
) -> Summary:
    """Counted from the store, which is the only witness that outlives every worker."""
    status = read_status(place, catalog)
    failed = np.flatnonzero((status == FAILED) & selection)
    errors = read_errors(place, catalog, failed[:MOST_FAILURES].tolist())
    replaced = np.zeros(len(status), np.intp)
    if assimilation and (status != PENDING).all():
        replaced = count_replaced(place, catalog, assimilation)
    # A member that was replaced has NaN for the time that it was out, and is counted as that.
    is_unbroken = is_whole(status) & selection & (replaced == 0)
    nonfinite = np.flatnonzero(find_nonfinite(place, catalog) & is_unbroken)
    status = status[selection]
    whole = int(is_whole(status).sum())
    return Summary(
        store=place.location,
        members=len(status),
        computed=max(whole - cached, 0),
        cached=min(cached, whole),
        failed=len(failed),
        pending=int((status == PENDING).sum()),
        seconds=seconds,
        failures=tuple(Failure(n, members.describe(n), text) for n, text in errors.items()),
        nonfinite=len(nonfinite),
        first_nonfinite="".join(
            f"member {n} ({members.describe(n)}) in {describe_first(place, catalog, n)}"
            for n in nonfinite[:1].tolist()
        ),
        replaced=int(replaced.sum()),
    )


def require_success(summary: Summary) -> Summary:
    if summary.failed or summary.pending:
        raise MembersFailedError(summary)
    return summary


class MembersFailedError(EnsembleError):
    """Some members failed. The others are in the store, and the next run tries these again.

    Attributes:
        summary: The run's `Summary`, with the counts and the first few failures.

    Example:
        >>> from prefect_ensemble import Study
        >>> from prefect_ensemble.flows import MembersFailedError, run_ensemble
        >>> study = Study(
        ...     model="sir",
        ...     clock={"stop": 9, "step": 1},
        ...     sweep={"infected0": [1, 2000]},  # of 1,000 people
        ...     retries=0,
        ...     store="sir.zarr",
        ... )
        >>> try:
        ...     run_ensemble(study)
        ... except MembersFailedError as error:
        ...     print(error.summary)
        2 members: 1 computed, 0 cached, 1 failed
    """

    def __init__(self, summary: Summary) -> None:
        super().__init__(summary)
        self.summary = summary

    @property
    def problem(self) -> str:
        """How many members failed, and why the first did."""
        summary = self.summary
        text = f"{summary.failed:,} of {summary.members:,} members failed."
        if summary.pending:
            text += (
                " They failed alike and none succeeded, so the run stopped early; running it again "
                "unchanged tries every member."
            )
        for failure in summary.failures[:1]:
            text += f"\nMember {failure.member} ({failure.parameters}): {failure.error}"
        return text
