"""Measures the CPU time of a ClientApp's work in this process."""

import builtins
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def work_clock() -> Iterator[Callable[[], float]]:
    """Yield what reads this thread's CPU seconds, which other work here does not lengthen.

    Imports are left out. Libraries make some at first use, which only one node would pay for.
    """
    real_import, thread, depth = builtins.__import__, threading.current_thread(), 0
    began = time.thread_time()

    def untimed_import(*arguments: Any, **keywords: Any) -> Any:
        nonlocal began, depth
        if depth or threading.current_thread() is not thread:
            return real_import(*arguments, **keywords)
        depth, before = 1, time.thread_time()
        try:
            return real_import(*arguments, **keywords)
        finally:
            depth, began = 0, began + time.thread_time() - before

    builtins.__import__ = untimed_import
    try:
        yield lambda: time.thread_time() - began
    finally:
        builtins.__import__ = real_import
