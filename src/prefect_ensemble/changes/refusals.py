"""The words in which a model is refused for what it depends on."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from prefect_ensemble.changes.record import MOST_FILES, VARIABLE, Watched
from prefect_ensemble.changes.scope import Scope
from prefect_ensemble.errors import InputError

SHARED_REMEDY = "Give each member its own copy in initialize, as in self.u = U0.copy()."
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
            f"depend on those that ran before it. {SHARED_REMEDY} Draw random numbers from "
            "ctx.rng. If no result can depend on it, list it under watch.ignore."
        )


def changed_in_run(names: Collection[str], *, is_mixed: bool) -> ModelChangedError:
    shown = [re.sub(f"^\\{VARIABLE}", "the environment variable ", name) for name in sorted(names)]
    outcome = (
        "The store may hold results of both versions, so start again with --overwrite."
        if is_mixed
        else "Nothing that was computed since then has been kept. Undo the change and run again, "
        "or start again with --overwrite."
    )
    return ModelChangedError(
        f"{listing(shown)} changed during the run, or is not the same for the workers as it is "
        f"here. {outcome} If the model itself writes it, or if it cannot affect the results, list "
        "it under watch.ignore."
    )


def not_on_workers(names: list[str]) -> ModelChangedError:
    return ModelChangedError(
        f"The workers have another value of {listing(names)} than this process, as they import the "
        "model's files afresh. If you have set it from outside, make it a parameter or edit the "
        "file. If it is drawn at random, give it a seed. If it cannot affect the results, list it "
        "under watch.ignore."
    )


def too_many_files(watched: Watched) -> ModelChangedError:
    names = itertools.chain(
        watched.files, watched.named, watched.sought, *watched.searched.values()
    )
    folders = Counter(str(Path(name).parent) for name in names)
    example = f", as in watch: {{files: [{max(folders, key=folders.__getitem__, default='data')}]}}"
    return ModelChangedError(
        f"The model uses more than {MOST_FILES:,} files, which is more than a store records one by "
        f"one. List their folder under watch.files{example}, and run again. Finished members are "
        "kept."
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
