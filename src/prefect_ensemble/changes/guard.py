"""Watching the members of a batch, so that nothing doubtful is committed."""

import contextlib
import weakref
from collections.abc import Callable, Collection, Iterator

from prefect_ensemble.changes import refusals
from prefect_ensemble.changes.constants import constants_of, differing
from prefect_ensemble.changes.observing.observer import Observer
from prefect_ensemble.changes.reach import Reach
from prefect_ensemble.changes.record import Watched
from prefect_ensemble.changes.scope import Scope
from prefect_ensemble.changes.shared_state import SharedState
from prefect_ensemble.model.code import Code

_have_their_constants = weakref.WeakSet[Scope]()


class Guard:
    def __init__(
        self,
        code: Code,
        classes: Collection[type],
        watched: Watched,
        scope: Scope,
        note: Callable[[Watched], None],
    ) -> None:
        """`note` stores what the record lacks."""
        self._classes, self._watched, self._scope, self._store = classes, watched, scope, note
        self._observer = Observer(code, watched, scope, self._note_output)
        self._has_ended_one = False
        self._leaks: set[str] = set()

    def require_same_constants(self) -> None:
        """Refuse to run in a process whose modules hold other values than the owner's do."""
        watched, scope = self._watched, self._scope
        if watched.constants and scope not in _have_their_constants:
            here = constants_of(Reach(self._classes), scope, watched.folder)
            if names := differing(watched.constants, here, watched.machine):
                raise refusals.not_on_workers(names)
            _have_their_constants.add(scope)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self._shared = first = SharedState(self._classes)
        try:
            with self._observer:
                yield
        except refusals.ModelChangedError:
            # This may be the user's own process, in which they will try again.
            self._shared.restore()
            first.restore()
            raise
        finally:
            first.remember_changed()

    def settle(self, *, failed: bool) -> None:
        """Note that a member has ended."""
        self._observer.settle(failed=failed)
        if not self._has_ended_one:
            self._has_ended_one = True
            self._look_for_leaks()

    def before_commit(self) -> None:
        """Note what is new, or refuse the work that has been done since the last commit."""
        self._look_for_leaks()
        refusals.refuse_shared(self._leaks, self._scope)
        ledger = self._observer.ledger
        news = ledger.take()
        if ledger.changed:
            names = [self._watched.name_of(each) for each in ledger.changed]
            raise refusals.changed_in_run(names, is_mixed=False)
        if news != Watched():
            self._note(news)

    def _note(self, news: Watched) -> None:
        self._store(news.named_from(self._watched.folder))

    def _note_output(self, name: str) -> None:
        self._note(Watched(written=[name]))

    def _look_for_leaks(self) -> None:
        """Look for shared objects that members change.

        A cache is filled once, so only what changes again after that counts.
        """
        if self._shared.changed():
            self._leaks |= self._shared.leaks()
            self._shared = SharedState(self._classes)
