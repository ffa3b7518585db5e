"""What a study says about its clock."""

import datetime
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.io.dates import STANDARD_CALENDAR
from prefect_ensemble.io.durations import (
    parse_period,
)
from prefect_ensemble.study.date_placeholder import fill_label, has_date
from prefect_ensemble.study.notation import Label, Labels
from prefect_ensemble.study.section import Section


class ClockSpec(Section):
    """The times through which every member steps, which are called the clock's labels.

    Give `start`, `stop` and `step`, or else list the labels as `values`. They are all numbers or
    all dates, and they may rise or fall.

    A date may be typed as `2012-01-31`, `2012-01-31 06:00`, `31.1.2012` or `31 Jan 2012`. One such
    as `01/02/2012` is refused as ambiguous. Dates count whole seconds, and one that names a time
    zone is converted to UTC. `"{date}"` stands for the date of a scheduled run, or else for today,
    and a period may be added to it, as in `"{date} + 10d"`.
    """

    start: Label | None = Field(
        None, description="The first label: a number, or a date. By default it is 0."
    )
    stop: Label | None = Field(None, description="The last label. The steps must land on it.")
    step: Label | None = Field(
        None,
        description="The length of a step: a number or, for dates, a period such as `30min`, `6h`, "
        "`1d`, `1w`, `3mo` or `1y`. Monthly steps keep the day of `start` where the month has it.",
    )
    values: Labels | None = Field(
        None,
        description="Every label, in place of `start`, `stop` and `step`. Their spacing may be "
        "uneven.",
    )
    unit: str | None = Field(
        None,
        description="The unit of numeric labels, which the store records. On a date clock it is "
        "the unit of `ctx.dt`, and is `days` by default.",
    )
    calendar: str | None = Field(
        None,
        description="A calendar other than the standard one: `noleap`, `all_leap`, `360_day` or "
        "`julian`. These need the `netcdf` extra, and so do dates before 1678 or after 2261.",
    )

    @field_validator("step")
    @classmethod
    def _not_zero(cls, step: float | str | None) -> float | str | None:
        if step == 0 or (isinstance(step, str) and not any(parse_period(step))):
            raise ValueError("a step cannot be 0. Give one such as 1, 6h or 3mo.")
        return step

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if self.values is None and (self.stop is None or self.step is None):
            raise ValueError("give start, stop and step, or else a list of values.")
        if self.values is not None and (self.start, self.stop, self.step) != (None, None, None):
            raise ValueError("give either values, or start, stop and step; not both.")
        return self

    def on(self, when: datetime.datetime) -> Self:
        """Return the clock with `when` in place of each `{date}`, or itself if it has none."""

        def filled(label: Any) -> Any:
            if isinstance(label, list):
                return list(map(filled, label))
            is_dated = isinstance(label, str) and has_date(label)
            return fill_label(label, when, calendar_name(self.calendar)) if is_dated else label

        labels = {key: filled(getattr(self, key)) for key in ("start", "stop", "values")}
        changed = {key: each for key, each in labels.items() if each != getattr(self, key)}
        return self.model_copy(update=changed) if changed else self


def calendar_name(name: str | None) -> str:
    aliases = {"standard": STANDARD_CALENDAR, "gregorian": STANDARD_CALENDAR}
    aliases |= {"365_day": "noleap", "366_day": "all_leap"}
    known = [STANDARD_CALENDAR, "noleap", "all_leap", "360_day", "julian"]
    name = (name or "standard").lower()
    if aliases.get(name, name) not in known:
        raise InputError(f"There is no calendar '{name}'. {suggest(name, [*known, *aliases])}")
    return aliases.get(name, name)
