"""Bounds on the bytes that parts of a fit take. `benchmarks/memory.py` checks their factors."""

from core.examples import Size
from core.features.binarizer import WIDE

PROCESS_BYTES = 250 << 20
"""The interpreter, its libraries, and the blocks in which large arrays are worked through."""

_SOLVER_CELLS = 1 << 24
_MOST_ENCODER_BYTES = 600 << 20


def examples_memory(size: Size, is_sparse: bool, copies: int) -> int:
    """Of the rows, and of counting their terms if they have any."""
    is_dense = not (is_sparse or size.terms)
    counting = min(20 * size.stored, _MOST_ENCODER_BYTES) if size.terms else 0
    return copies * (4 if is_dense else 12) * size.stored + 60 * size.columns + counting


def logistic_memory(size: Size) -> int:
    """Of a logistic link for each label: the design, the weights, and the solver's arrays."""
    rows, labels, inputs = size.rows, size.labels, size.columns + size.labels
    plain = size.columns - size.terms
    # Rows are made dense unless they are wide and less than about a sixth full.
    dense = min(plain, 7 * size.stored // rows + 32) + 3 * max(plain - size.features, 0)
    design = 4 * rows * (dense + labels) + (0 if size.stored >= rows * plain else 24 * size.stored)
    solver = 40 * min(rows * labels, _SOLVER_CELLS + rows)
    solver += 70 * min(inputs * labels, _SOLVER_CELLS + inputs)
    return (
        design + 24 * size.stored * bool(size.terms) + (20 * inputs + 16 * rows) * labels + solver
    )


def bits_memory(size: Size, most_terms: int) -> tuple[int, int]:
    """The number of bits that a binarizer makes, and the bytes that it takes to fit one."""
    plain = size.columns - size.terms
    indicators = max(plain - size.features, 0)
    is_dense = size.stored >= size.rows * size.features and not size.terms
    fitting = (
        0 if is_dense and size.features <= WIDE else 32 * size.stored
    ) + 16 * size.rows * indicators
    filled = plain if size.features <= WIDE else min(plain, size.stored + indicators)
    return filled + min(size.terms, most_terms), fitting
