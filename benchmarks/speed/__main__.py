"""Speed beside the peers, measured in turns."""

from threadpoolctl import threadpool_limits

from benchmarks.data import DataFolder, arguments
from benchmarks.output import print_platform, print_table
from benchmarks.speed.in_process import batches, chain_fits, cutset_fits
from benchmarks.speed.over_http import (
    one_row,
    one_text,
    other_installation,
    thousand_rows,
    two_processes,
    under_load,
)
from benchmarks.speed.scaling import scaling
from benchmarks.speed.timing import Plan

GROUPS = {
    "over_http": (one_row, one_text, thousand_rows, two_processes, under_load, other_installation),
    "in_process": (batches, chain_fits, cutset_fits, scaling),
}
PARTS = GROUPS | {part.__name__: (part,) for group in GROUPS.values() for part in group}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(GROUPS))
    parser.add_argument("--repeats", type=int, default=5, help="turns for each figure")
    parser.add_argument("--seconds", type=float, default=1, help="of one turn over HTTP")
    parser.add_argument(
        "--beside", metavar="COMMAND", help="another installation's labelset, to compare with"
    )
    options = parser.parse_args()
    folder = DataFolder(options.data, options.only)
    plan = Plan(folder, options.repeats, options.seconds, options.beside)
    print_platform("scikit-learn", "fastapi", "uvicorn")
    parts = [part for name in options.parts for part in PARTS[name]]
    with threadpool_limits(1):
        findings = [finding for part in parts for finding in part(plan)]
    print_table("Summary", ["Work", "Beside", "Result"], findings)


if __name__ == "__main__":
    main()
