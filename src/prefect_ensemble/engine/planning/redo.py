"""Which members of a store start again, or go back to an earlier step."""

from collections.abc import Iterable

import numpy as np

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.ranges import parse_ranges
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.nonfinite import find_nonfinite
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.reader import Mask
from prefect_ensemble.store.rewinding import with_companions
from prefect_ensemble.store.status import FAILED, Statuses
from prefect_ensemble.study.section import under

Redo = str | int | Iterable[int | str] | None
"""Members by number, and the words `failed` and `nonfinite`: in a list, or as in 3,7-9,failed."""
Rewind = tuple[Mask, int]
"""Some of a store's present members, and the step that they go back to. At 0 they start again."""
_WORDS = ("failed", "nonfinite")


def terms_of(redo: Redo) -> list[str]:
    if redo is None:
        return []
    given = redo if isinstance(redo, Iterable) and not isinstance(redo, str) else [redo]
    return [term.strip() for each in given for term in str(each).split(",")]


def numbered(terms: list[str], members: int) -> Mask:
    with under("redo"):
        for term in terms:
            if term not in _WORDS and not term[:1].isdecimal():
                raise InputError(
                    f"'{term}' names no member. Give numbers as in 3,7-9, or failed or nonfinite."
                )
        return parse_ranges([term for term in terms if term not in _WORDS], members)


def asked_for(
    place: Place, catalog: Catalog, status: Statuses, terms: list[str], selected: Mask | None
) -> Mask:
    """Find those of the store's members that `redo` names.

    `status` and `selected` have the new ones too.
    """
    chosen = numbered(terms, len(status))[: catalog.members]
    own = np.ones(catalog.members, bool) if selected is None else selected[: catalog.members]
    if (others := np.flatnonzero(chosen & ~own)).size:
        raise InputError(
            f"redo: member {others[0]} is in the store, but not in this study. Run a study that "
            "has it."
        )
    if "failed" in terms:
        chosen |= status[: catalog.members] == FAILED
    if "nonfinite" in terms:
        chosen |= find_nonfinite(place, catalog)
    return with_companions(place, catalog, chosen & own) & own
