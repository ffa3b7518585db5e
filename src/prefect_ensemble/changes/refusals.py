"""The words in which a model is refused for what it depends on."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from prefect_ensemble.changes.record import MOST_FILES, VARIABLE, Watched
from prefect_ensemble.changes.scope import Scope
from prefect_ensemble.errors import OVERWRITE, InputError

SHARED_REMEDY = "Give each member its own copy in initialize, as in self.u = U0.copy()."
_IF_HARMLESS = "If no result depends on it, list it under watch.ignore."
_NAMES_SHOWN = 5


class ModelChangedError(InputError):
    """Something that the model depends on has changed under a run. No member is to blame."""


def refuse_shared(leaks: Iterable[str], scope: Scope) -> None:
    """Refuse a model that changes these objects, unless that cannot reach another member."""
    names = [
        name
        for name in sorted(leaks)
        if not scope.ignores(name) and scope.harmless.isdisjoint(_own_names(name))
    ]
    if names:
        raise ModelChangedError(
            f"Members share state: the model changes {listing(names)}, so a member's numbers would "
            "depend on those that ran before it.",
            remedy=f"{SHARED_REMEDY} Draw random numbers from ctx.rng. {_IF_HARMLESS}",
        )


def changed_in_run(names: Collection[str], *, is_mixed: bool) -> ModelChangedError:
    shown = [
        f"the environment variable {name[1:]}" if name.startswith(VARIABLE) else f"the file {name}"
        for name in sorted(names)
    ]
    outcome, first = "Nothing that was computed since has been kept.", "Undo that, or start"
    if is_mixed:
        outcome, first = "The store may hold results of both versions.", "Start"
    return ModelChangedError(
        f"{listing(shown)} changed during the run, or differs on the workers. {outcome}",
        remedy=(
            *(f"{first} again with ", OVERWRITE, ". "),
            "If the model writes it, or no result depends on it, list it under watch.ignore.",
        ),
    )


def not_on_workers(names: list[str]) -> ModelChangedError:
    return ModelChangedError(
        f"The workers have another value of {listing(names)} than this process, as they import the "
        "model's files afresh.",
        remedy="If you have set it from outside, make it a parameter or edit the file. If it is "
        f"drawn at random, give it a seed. {_IF_HARMLESS}",
    )


def too_many_files(watched: Watched) -> ModelChangedError:
    names = itertools.chain(
        watched.files, watched.named, watched.sought, *watched.searched.values()
    )
    folders = Counter(str(Path(name).parent) for name in names)
    fullest = max(folders, key=folders.__getitem__, default="data")
    return ModelChangedError(
        f"The model uses more than {MOST_FILES:,} files, and a store cannot record each of them.",
        remedy=f"List their folder, as in watch: {{files: [{fullest}]}}, and run again. Finished "
        "members are kept.",
    )


def undescribed(name: str, kind: str) -> str:
    return (
        f"perhaps the value of {name}, as a {kind} cannot be compared. Make it in initialize, or "
        "list it under watch.ignore"
    )


def listing(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def _own_names(name: str) -> list[str]:
    """Return the names that code would use for M.table['a'], which are `table` and `a`."""
    root, _, keys = name.partition("[")
    return [root.rpartition(".")[2], *re.findall(r"\w+", keys)[-1:]]
