"""Times and peaks of memory of this checkout, beside those of another release from the same run.

python -m benchmarks.release DATA_FOLDER [CHECKOUT] [--only claims line-2000 ...]

Each row runs in a process of its own, with these benchmarks and either checkout's package. The longest rows
run only if they are named.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import one_core, scaling
from benchmarks.timing import markdown_lines

ROWS = one_core.ROWS | scaling.ROWS
LONGEST = {"names-1m", "features-1m", "claims-500k", "claims-5m", "planted"}
# Release 0.3.0 cannot stack tables, and would take hours over the others, so these run on this checkout
# alone.
UNCOMPARED = {"stacked", "names-200k", "features-200k", "names-1m", "features-1m", "line-8712"}
HERE = Path(__file__).parents[1]

# What the process of a row runs. It is given the row's name and the data folder.
PROGRAM = """
import json, pathlib, sys, warnings
from benchmarks.release import ROWS
warnings.simplefilter("ignore")
figures = dict(ROWS[sys.argv[1]](pathlib.Path(sys.argv[2])))
pathlib.Path("figures.json").write_text(json.dumps(figures))
"""


def measure(row, data_folder, checkout):
    """Return a row's figures by name, with the package of `checkout`."""
    with tempfile.TemporaryDirectory() as scratch:
        # A link puts the package on the path without the checkout's own benchmarks.
        Path(scratch, "swiftdask").symlink_to(checkout.resolve() / "swiftdask")
        one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        environment = os.environ | one_thread | {"PYTHONPATH": os.pathsep.join([scratch, str(HERE)])}
        words = [sys.executable, "-c", PROGRAM, row, data_folder.resolve()]
        subprocess.run(words, cwd=scratch, env=environment, check=True)
        return json.loads(Path(scratch, "figures.json").read_text())


def table(rows, data_folder, checkout):
    yield "row", "figure", "the other release", "this checkout", "ratio"
    for row in rows:
        theirs = measure(row, data_folder, checkout) if checkout and row not in UNCOMPARED else {}
        for figure, ours in measure(row, data_folder, HERE).items():
            other = theirs.get(figure)
            then, ratio = ("", "") if other is None else (f"{other:.3g}", f"{other / ours:.2f}")
            yield row, figure, then, f"{ours:.3g}", ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_folder", type=Path)
    parser.add_argument("checkout", type=Path, nargs="?", help="a checkout of the release to compare with")
    parser.add_argument("--only", nargs="+", choices=ROWS, metavar="ROW", help=", ".join(ROWS))
    given = parser.parse_args()
    rows = given.only or [row for row in ROWS if row not in LONGEST]
    for line in markdown_lines(table(rows, given.data_folder, given.checkout)):
        print(line, flush=True)


if __name__ == "__main__":
    main()
