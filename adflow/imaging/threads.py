"""Using several cores without changing a result.

PyTorch and BLAS divide a sum or a matrix product by their number of threads, so its last digits depend
on that number. Here the work is cut into the same pieces whatever the count, and each gets one thread.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_HELPERS: ContextVar[ThreadPoolExecutor | None] = ContextVar("helpers", default=None)


@contextmanager
def repeatable_threads() -> Iterator[None]:
    """Inside the block, PyTorch's threads serve :func:`together` and :func:`each` instead."""
    import torch  # which the reports, readers of images too, do without

    count = torch.get_num_threads()
    if count == 1:
        yield
        return
    torch.set_num_threads(1)
    with ThreadPoolExecutor(count - 1, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        token = _HELPERS.set(pool)
        try:
            yield
        finally:
            _HELPERS.reset(token)
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(count)


def together(*tasks: Callable[[], Any]) -> list[Any]:
    """The tasks' results. The caller does those that no helper has begun, so calls may be nested."""
    pool = _HELPERS.get()
    if pool is None:
        return [task() for task in tasks]
    futures = [pool.submit(copy_context().run, task) for task in tasks]
    own = {index: tasks[index]() for index in reversed(range(len(tasks))) if futures[index].cancel()}
    return [own[index] if index in own else future.result() for index, future in enumerate(futures)]


def each(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    return together(*(partial(function, item) for item in items))
