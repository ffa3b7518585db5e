"""What a run did, in counts."""

from dataclasses import dataclass

from prefect_ensemble.errors import EnsembleError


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

    def __str__(self) -> str:
        counts = {"computed": self.computed, "cached": self.cached, "failed": self.failed}
        counts |= {"not run": self.pending} if self.pending else {}
        listed = ", ".join(f"{count:,} {word}" for word, count in counts.items())
        return f"{self.members:,} member{'s' * (self.members != 1)}: {listed}"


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
