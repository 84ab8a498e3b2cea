"""Making independent requests at the same time."""

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

V = TypeVar("V")
_AT_ONCE = 16


def side_by_side(calls: Sequence[Callable[[], V]], at_once: int = _AT_ONCE) -> list[V]:
    """Run the calls in threads and return their results in order, or raise the first one's error.

    The threads are daemons, unlike a ThreadPoolExecutor's, so Ctrl-C never waits for a slow server.
    """
    if len(calls) == 1:
        return [calls[0]()]
    waiting, results, errors = list(enumerate(calls))[::-1], dict[int, V](), dict[int, Exception]()

    def work() -> None:
        while True:
            try:
                position, call = waiting.pop()
            except IndexError:
                return
            try:
                results[position] = call()
            except Exception as error:
                errors[position] = error

    threads = [threading.Thread(target=work, daemon=True) for _ in range(min(len(calls), at_once))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[min(errors)]
    return [results[position] for position in range(len(calls))]
