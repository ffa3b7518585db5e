"""The events that automations and triggers can act on."""

from prefect.events import emit_event

from prefect_ensemble.engine.summary import Summary

ENSEMBLE_FINISHED = "prefect-ensemble.ensemble.finished"
MEMBERS_FAILED = "prefect-ensemble.members.failed"
_LONGEST_ERROR = 500


def announce(name: str, summary: Summary, *, is_what_if: bool) -> None:
    """Emit a run's one event: that every member is in the store, or that some failed."""
    counts = ("store", "members", "computed", "cached", "failed", "pending", "seconds")
    failures = [
        {"member": each.member, "parameters": each.parameters, "error": each.error[:_LONGEST_ERROR]}
        for each in summary.failures
    ]
    emit_event(
        MEMBERS_FAILED if summary.failed or summary.pending else ENSEMBLE_FINISHED,
        resource={
            "prefect.resource.id": f"prefect-ensemble.study.{name}",
            "prefect.resource.name": name,
            "prefect-ensemble.what-if": str(is_what_if).lower(),
        },
        payload={key: getattr(summary, key) for key in counts} | {"failures": failures},
    )
