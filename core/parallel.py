"""Independent tasks on threads, which numpy's loops and BLAS leave free to run."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def in_parallel(work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    """Results in the order of the tasks. `joblib.parallel_config(n_jobs=...)` sets the width.

    That setting belongs to the calling thread, so a task's own tasks run one after another.
    """
    from joblib import Parallel, delayed, effective_n_jobs  # slow to import

    tasks = list(tasks)
    width = min(len(tasks), effective_n_jobs(None))
    if width <= 1:
        return map(work, tasks)
    pool = Parallel(width, backend="threading", return_as="generator", batch_size=1)
    results: Iterator[Result] = pool(map(delayed(work), tasks))
    return results
