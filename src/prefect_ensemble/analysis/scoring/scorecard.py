"""What a store's scores come to: the best members, and how each set was matched."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from prefect_ensemble.analysis.designs import beside
from prefect_ensemble.analysis.predictions import INCLUDES_ERROR
from prefect_ensemble.analysis.scoring.metrics import ranked_by
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.derived import Derived, read_derived
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.table import read_members
from prefect_ensemble.study.members import Members
from prefect_ensemble.study.observations.matched import Positions
from prefect_ensemble.study.observations.sections import COUNT, ScoreName
from prefect_ensemble.study.study import Study
from prefect_ensemble.study.validation_check import objective_of

BEST_SHOWN = 10


@dataclass(frozen=True)
class ScoredMember:
    member: int
    parameters: dict[str, Any]
    scores: dict[str, float | None]
    """By name; None where the member has none."""

    def __str__(self) -> str:
        values = ", ".join(f"{name}={brief(value)}" for name, value in self.parameters.items())
        return f"{values} (member {self.member})" if values else f"member {self.member}"

    def lines(self) -> list[str]:
        """Its scores, with a line for each variable of each set."""
        return _lines(f"Member {self.member}", self.scores)


@dataclass(frozen=True)
class Tally:
    """How the observations of one variable in one set were matched."""

    set: str
    variable: str
    used: int
    missing: int
    unmatched: int
    members: int
    """Those that have a value for every observation."""
    incomplete: int
    """Those that lack one, as they stopped early or gave NaN, and so have no score."""
    unscored: int
    """Those that failed, are yet to run, or were not rerun."""
    partial: int = 0
    """Those that a later stop left behind, which are scored on the observations that they reach."""

    def __str__(self) -> str:
        total = self.members + self.incomplete + self.unscored + self.partial
        text = (
            f"{self.set}, {self.variable}: {self.members:,} of {total:,} members scored on "
            f"{self.used:,} observations ({self.missing:,} missing, {self.unmatched:,} unmatched)"
        )
        lacking = f"; {self.incomplete:,} stopped early or gave NaN, and have no score"
        shorter = f"; {self.partial:,} wait at an earlier stop, and are scored only up to there"
        return text + lacking * bool(self.incomplete) + shorter * bool(self.partial)


@dataclass(frozen=True)
class Scorecard:
    store: str
    objective: str
    """The score by which `best` is ordered."""
    best: list[ScoredMember]
    ensemble: dict[str, float | None]
    observations: list[Tally]
    picture: str | None
    is_filtered: bool = False
    """A filter moves its members, so the best one's first parameters would mislead."""
    with_errors: list[str] = field(default_factory=list)
    """Those of the ensemble's scores that add the observations' error to the members."""

    def __str__(self) -> str:
        lines = list(map(str, self.observations))
        added = {name: each for name, each in self.ensemble.items() if name in self.with_errors}
        ensemble = _lines(
            "The ensemble", {n: v for n, v in self.ensemble.items() if n not in added}
        )
        ensemble += _lines("The ensemble with its errors", added)
        if self.is_filtered:
            lines += ensemble
        elif not self.best:
            lines.append(f"No member has a value for {self.objective}.")
        else:
            lines += ensemble
            lines += self.best[0].lines()
            lines.append(f"Best by {self.objective}: {self.best[0]}")
        return "\n".join(lines + [f"Picture: {self.picture}"] * bool(self.picture))


def by_output(scores: dict[str, float | None]) -> dict[str, dict[str, float | None]]:
    """By `<set>__<variable>`, then by metric."""
    grouped: dict[str, dict[str, float | None]] = {}
    for name, value in scores.items():
        output, _, metric = name.rpartition("__")
        grouped.setdefault(output, {})[metric] = value
    return grouped


def _lines(subject: str, scores: dict[str, float | None]) -> list[str]:
    return [
        f"{subject}{f' on {output}' * bool(output)}: "
        f"{', '.join(f'{k} {brief(v)}' for k, v in metrics.items())}"
        for output, metrics in by_output(scores).items()
    ]


def brief(value: object) -> str:
    if value is None:
        return "none"
    return f"{value:.5g}" if isinstance(value, float) else f"{value!s:.60}"


def picture_place(place: Place) -> Place:
    return beside(place, "scores.png")


def read_scorecard(place: Place, study: Study, among: Positions | None = None) -> Scorecard:
    """Of a store whose scores are up to date with the study. The best may be `among` some."""
    catalog, objective = read_catalog(place), objective_of(study)
    scores, members = read_derived(place, catalog), read_members(place, catalog)
    ranked = ranked_by(objective, scores)
    ranked = (ranked if among is None else ranked[np.isin(ranked, among)])[:BEST_SHOWN]
    counts = [
        ScoreName(spec.name, name, COUNT) for spec in study.validation for name in spec.compare
    ]
    return Scorecard(
        store=place.location,
        objective=str(objective),
        best=[scored_member(member, members, study, scores) for member in ranked.tolist()],
        ensemble={
            name: _number(float(each.values))
            for name, each in scores.items()
            if not each.values.ndim
        },
        observations=[_tally(name, scores) for name in counts if str(name) in scores],
        picture=picture_place(place).location if ranked.size or catalog.is_filtered else None,
        is_filtered=catalog.is_filtered,
        with_errors=[
            n for n, each in scores.items() if each.attributes.get(INCLUDES_ERROR) == "yes"
        ],
    )


def scored_member(
    member: int, members: Members, study: Study, scores: dict[str, Derived]
) -> ScoredMember:
    names = [str(name) for spec in study.validation for name in spec.member_scores]
    return ScoredMember(
        member,
        {
            name: column[[member]].tolist()[0]
            for name, column in members.columns.items()
            if name != "replicate" or column.any()
        },
        {name: _number(float(scores[name].values[member])) for name in names if name in scores},
    )


def _tally(name: ScoreName, scores: dict[str, Derived]) -> Tally:
    counts, prefix = scores[str(name)], str(name).removesuffix(COUNT)
    used, missing, unmatched = (
        counts.attributes[f"observations_{kind}"] for kind in ("used", "missing", "unmatched")
    )
    is_short, has_score = counts.values < used, np.zeros(len(counts.values), bool)
    for key, each in scores.items():
        if key.startswith(prefix) and each is not counts and each.values.ndim:
            has_score |= np.isfinite(each.values)
    is_whole = np.isin(counts.values, counts.attributes.get("observations_by_site", used))
    is_short &= ~is_whole
    kinds = (
        is_whole,
        is_short & ~has_score,
        np.isnan(counts.values),
        is_short & has_score,
    )
    return Tally(name.set, name.variable, used, missing, unmatched, *(int(k.sum()) for k in kinds))


def _number(value: float) -> float | None:
    """JSON has no NaN."""
    return value if math.isfinite(value) else None
