"""What the supervisor asks of an executor."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Generic, NamedTuple, Self

from prefect_ensemble.processes.channel import Call, Channel, Report, Result
from prefect_ensemble.store.place import Place, Writer


class Needs(NamedTuple):
    """What a worker on another machine must share with this process."""

    store: Writer | Place
    """With the owner's writer, it must be able to write there too."""
    libraries: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Attended(Generic[Result]):
    """A call that stays in this process, and sends calls of its own to the worker that it is given.

    The worker is kept for it until it returns, so it can wait for its turn, or try again.
    """

    attend: Callable[[Callable[[Call[Result]], Result]], Result]
    """Its argument sends one call to the worker, and waits for the result."""

    def __call__(self, channel: Channel) -> Result:
        return self.attend(lambda call: call(channel))


def carry_out(call: Call[Result], send: Callable[[Call[Result]], Result]) -> Result:
    """Send a call to a worker, or let an attended one do that itself."""
    return call.attend(send) if isinstance(call, Attended) else send(call)


class Executor(ABC):
    is_isolated = True
    """Calls are pickled and run in other processes, whose death raises WorkerDiedError."""

    def reach(self) -> None:  # noqa: B027
        """Connect to the workers before a store is changed, so a wrong address changes nothing."""

    def serving(self, needs: Needs | None) -> contextlib.AbstractContextManager[None]:
        """Surrounds the calls of one workload."""
        return contextlib.nullcontext()

    @abstractmethod
    def refresh(self, demand: int) -> int:
        """Return the capacity to plan for.

        `demand` calls could run at once, with those under way.
        """

    @abstractmethod
    def has_room(self) -> bool:
        """Calls never queue in an executor, so that each is sized by the latest knowledge."""

    @abstractmethod
    def submit(self, call: Call[Result], report: Report) -> Future[Result]: ...

    def rest(self) -> None:  # noqa: B027
        """End the processes that are kept from one workload to the next. Later calls get others."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.rest()
