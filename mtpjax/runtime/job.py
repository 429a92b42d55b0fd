"""One eager call as it runs: its threads, its progress bar, and stopping it."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from typing import Any

import jax

from mtpjax.runtime.options import allowed_cores, shows_progress
from mtpjax.runtime.precision import numerical_settings

QUIET_SECONDS = 2.0  # before a bar appears
_BAR = "mtpjax: {percentage:3.0f}%|{bar}| {elapsed}"


@functools.cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Threads that all calls share. A forked process has another number, and so gets its own."""
    return ThreadPoolExecutor(threads, "mtpjax")


class Job:
    """What the steps of one call share. As a context, it stops them all when it is left."""

    def __init__(self) -> None:
        self.cores, self.shows_progress = allowed_cores(), shows_progress()
        self.x64 = jax.enable_x64.value
        self.caller, self.start = threading.current_thread(), time.monotonic()
        self.is_over, self.done, self.lock = False, 0.0, threading.Lock()
        self.bar: Any = None

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *error: object) -> None:
        self.is_over = True
        if self.bar is not None:
            self.bar.close()

    @contextlib.contextmanager
    def settings(self) -> Iterator[None]:
        """The caller's settings of JAX, which each thread keeps for itself."""
        with numerical_settings(), jax.enable_x64(self.x64):
            yield

    def advance(self, share: float) -> None:
        """Count a share of the call as done. After Ctrl-C or an error, this stops the thread."""
        if self.is_over:
            raise CancelledError
        with self.lock:
            self.done += share
        is_caller = threading.current_thread() is self.caller
        if self.shows_progress and is_caller and time.monotonic() > self.start + QUIET_SECONDS:
            from tqdm import tqdm  # which most calls never need

            if self.bar is None:
                self.bar = tqdm(total=1.0, bar_format=_BAR, leave=False, disable=False, miniters=0)
            self.bar.update(min(self.done, 1.0) - self.bar.n)

    def for_each(self, task: Callable[[int], Any], count: int, at_once: float) -> None:
        """Call `task` with each number below `count`, on at most `at_once` free cores."""
        numbers = iter(range(count))

        def take_turns() -> None:
            for number in numbers:
                self.advance(0)
                task(number)

        def help_out() -> None:
            with self.settings():
                take_turns()

        threads = int(min(count, at_once, self.cores))
        if threads <= 1:
            return take_turns()
        pool = _pool(os.getpid(), self.cores)
        if threading.current_thread() is self.caller:  # it stays free for Ctrl-C and the bar
            return self._wait([pool.submit(help_out) for _ in range(threads)])
        # A loop inside a loop gets help only from threads that run out of their own work.
        offer = [help_out]
        helpers = [pool.submit(lambda: offer[0]()) for _ in range(threads - 1)]
        take_turns()
        self._wait([helper for helper in helpers if not helper.cancel()])
        offer.clear()  # a cancelled helper stays in the queue, where it must not hold the arrays

    def _wait(self, running: Any) -> None:
        finished: set[Future[None]]
        while running:
            finished, running = wait(running, 0.1, "FIRST_EXCEPTION")
            for helper in finished:
                helper.result()
            self.advance(0)
