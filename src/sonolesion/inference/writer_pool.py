"""A thread pool that writes outputs while the network runs."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from .stream import IO_THREAD_COUNT

_MAX_PENDING = 16


class WriterPool:
    """:meth:`submit` blocks while more than ``_MAX_PENDING`` tasks are pending. A task's exception is re-raised."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(IO_THREAD_COUNT)
        self._pending: deque[Future[None]] = deque()

    def submit(self, task: Callable[[], None]) -> None:
        self._pending.append(self._executor.submit(task))
        self.wait_for_tasks(_MAX_PENDING)

    def wait_for_tasks(self, max_pending: int = 0) -> None:
        """Block until at most ``max_pending`` tasks are pending."""
        while len(self._pending) > max_pending:
            self._pending.popleft().result()

    def close(self) -> None:
        """Cancel the tasks that have not started, and wait for the others."""
        self._executor.shutdown(cancel_futures=True)
