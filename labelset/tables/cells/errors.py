"""A fault in one of some cells, whose row only the caller knows."""


class CellError(Exception):
    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index
        self.problem = problem
