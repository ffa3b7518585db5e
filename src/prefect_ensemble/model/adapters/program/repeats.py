"""Sparing a program the starts that would only repeat a failure."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator

from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.io.digests import digest
from prefect_ensemble.model.adapters.workspace.files import FileChangedError
from prefect_ensemble.model.context import Context
from prefect_ensemble.model.failures import user_traceback
from prefect_ensemble.model.site import member_key

MOST_ALIKE = 2
# Logs hold times, process ids and the names of temporary folders.
_INCIDENTAL = re.compile(r"\S*[\d/]\S*")


class RepeatedFailureError(Exception):
    """Earlier runs have shown that this start would fail."""

    is_general = False


class FailureRecord:
    """How a member's program last failed. `redo` and an accepted change remove the record."""

    def __init__(self, ctx: Context) -> None:
        self._site, member = ctx._site, ctx._site.member(ctx._row)
        self._key = None if member is None else f"{member_key(member, 'failure')}/record"
        self._last = json.loads((self._key and self._site.shelf.get(self._key)) or b"{}")

    def guarding(
        self, conditions: Callable[[], str], has_advanced: Callable[[], bool] = bool
    ) -> contextlib.AbstractContextManager[None]:
        """Around a start. The tries that a study asks for within one run are all made.

        `conditions` gives a digest of what the start depends on, beyond the store's fingerprint.
        """
        last = self._last
        is_settled = last.get("count", 0) >= MOST_ALIKE and last["run"] != self._site.run
        if is_settled and last["conditions"] == conditions():
            error = RepeatedFailureError(
                f"After {last['count']} failures alike, the program is not started again until "
                f"--redo failed asks for it. {last['error']}"
            )
            error.is_general = last["is_general"]
            raise error
        return self._noting(conditions, has_advanced)

    @contextlib.contextmanager
    def _noting(
        self, conditions: Callable[[], str], has_advanced: Callable[[], bool]
    ) -> Iterator[None]:
        try:
            yield
        except (EnsembleError, FileChangedError):
            raise  # no doing of the program's
        except Exception as error:
            self._note(error, conditions(), has_advanced())
            raise

    def _note(self, error: Exception, conditions: str, has_advanced: bool) -> None:
        if self._key is None:
            return
        text = user_traceback(error)
        words = _INCIDENTAL.sub("", str(error)).split()
        kind = digest(repr([type(error).__name__, getattr(error, "failure", ""), words]))
        now = {"conditions": conditions, "kind": kind}
        count = self._last["count"] if now.items() <= self._last.items() else 0
        # A program that has got further will go on from there, and so may well end otherwise.
        self._last = now | {"count": 0 if has_advanced else count + 1}
        self._last |= {"run": self._site.run, "error": text, "is_general": text.is_general}
        self._site.shelf.put(self._key, json.dumps(self._last).encode())
