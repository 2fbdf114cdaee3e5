"""Working on the next items while the present one is in use. Importing this does not import torch."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")

_MOST_THREADS = 8
"""Each holds a volume or two in memory."""


def ahead(read: Callable[[Item], Value], items: Iterable[Item], threads: int) -> Iterator[Value]:
    """``map`` on threads. Unlike ``Executor.map`` it waits for its consumer, so memory stays bounded."""
    threads = min(threads, _MOST_THREADS)
    if threads < 2:
        yield from map(read, items)
        return
    pending: deque[Future[Value]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(read, item))
            if len(pending) >= 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def on_each_core(work: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    """:func:`ahead` on PyTorch's cores, with one thread an item: its threads spin when they must share."""
    import torch

    def alone(item: Item) -> Value:
        torch.set_num_threads(1)
        return work(item)

    cores = torch.get_num_threads()
    try:
        yield from ahead(alone, items, cores)
    finally:
        torch.set_num_threads(cores)
