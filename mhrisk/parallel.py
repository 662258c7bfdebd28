"""Work spread over the cores, with results that do not depend on how many there are."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """For work that releases the GIL. An error or an interrupt cancels the tasks not yet started."""
    if len(tasks) < 2 or cores() < 2:
        return [work(task) for task in tasks]
    with ThreadPoolExecutor(min(cores(), len(tasks))) as pool:
        return list(pool.map(work, tasks))
