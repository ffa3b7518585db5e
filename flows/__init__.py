"""The Prefect flows that a user, a schedule or the Run button starts."""

from prefect_ensemble.engine.summary import MembersFailedError, Summary
from prefect_ensemble.flows.ensemble import run_ensemble
from prefect_ensemble.flows.graph import load_graph

__all__ = ["MembersFailedError", "Summary", "load_graph", "run_ensemble"]
