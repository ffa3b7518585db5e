"""What a run did, in counts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.stepping.messages import MOST_FAILURES
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.nonfinite import describe_first, find_nonfinite
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.status import FAILED, PENDING, is_whole, read_errors, read_status
from prefect_ensemble.study.members import Members


@dataclass(frozen=True)
class Failure:
    member: int
    parameters: str
    error: str
    """One line, then the traceback in the model's own code."""


@dataclass(frozen=True)
class Summary:
    """Every member of the study is computed, cached, failed or pending."""

    store: str
    members: int
    computed: int
    cached: int
    failed: int
    pending: int
    seconds: float
    failures: tuple[Failure, ...] = ()
    """The first few."""
    nonfinite: int = 0
    """How many of the computed and cached members have NaN or infinity in their results."""
    first_nonfinite: str = ""
    """The first of those, with the variable and its first such label."""
    replaced: int = 0
    """How often, in all of the store's course, a filter has replaced a member that failed."""

    def __str__(self) -> str:
        counts = {"computed": self.computed, "cached": self.cached, "failed": self.failed}
        counts |= {"not run": self.pending} if self.pending else {}
        counts |= {"replaced by the filter": self.replaced} if self.replaced else {}
        listed = ", ".join(f"{count:,} {word}" for word, count in counts.items())
        listed += f"; {self.nonfinite:,} with NaN or infinity" * bool(self.nonfinite)
        return f"{self.members:,} member{'s' * (self.members != 1)}: {listed}"

    def describe_nonfinite(self) -> str:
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
) -> Summary:
    """Counted from the store, which is the only witness that outlives every worker."""
    status = read_status(place, catalog)
    failed = np.flatnonzero((status == FAILED) & selection)
    errors = read_errors(place, catalog, failed[:MOST_FAILURES].tolist())
    nonfinite = np.flatnonzero(find_nonfinite(place, catalog) & is_whole(status) & selection)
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
    )


def require_success(summary: Summary) -> Summary:
    if summary.failed or summary.pending:
        raise MembersFailedError(summary)
    return summary


class MembersFailedError(EnsembleError):
    """Some members failed. The others are in the store, and `summary` has the counts."""

    def __init__(self, summary: Summary) -> None:
        super().__init__(summary)
        self.summary = summary

    def __str__(self) -> str:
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
