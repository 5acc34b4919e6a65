"""How a long computation talks to whoever runs it."""

from core.state import State


class Monitor:
    """Override what you need. Calls come from the thread that started the work."""

    def progress(self, done: int, total: int) -> None:
        """Raise from here to stop the work."""

    def save(self, checkpoint: State) -> None:
        """Offered after each step that need not be repeated; keep as many as are worthwhile."""

    def load(self) -> State | None:
        """The last checkpoint kept from an interrupted run of the same work."""
        return None


SILENT = Monitor()


class WithinStep(Monitor):
    """For work within one step of other work: it can be stopped, but leaves the progress be."""

    def __init__(self, outer: Monitor, done: int = 0, total: int = 1) -> None:
        self._outer, self._step = outer, (done, total)

    def progress(self, done: int, total: int) -> None:
        self._outer.progress(*self._step)
