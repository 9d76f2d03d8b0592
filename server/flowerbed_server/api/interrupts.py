"""Turns Ctrl-C, and a request to terminate, into a clean stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Yield an event that the first signal sets. A second one raises KeyboardInterrupt."""
    requested = threading.Event()

    def handle() -> None:
        if requested.is_set():
            raise KeyboardInterrupt
        requested.set()

    with on_stop_signals(handle):
        yield requested


@contextmanager
def on_stop_signals(handle: Callable[[], None]) -> Iterator[None]:
    """Only the main thread can take signals, so on another this does nothing."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    is_main = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, lambda *_: handle()) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
