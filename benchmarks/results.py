"""Every figure of docs/results.md. Each section rewrites its table there.

python -m benchmarks.results DATA_FOLDER [--only vocabularies wines ...]

A section is a function of the data folder that yields the row, the column and the value of each cell.
"""

import argparse
import logging
import re
import warnings
from pathlib import Path

from sklearn.exceptions import ConvergenceWarning

import swiftdask as sd
from benchmarks import analysis, defaults, longitudinal, outside
from benchmarks.timing import markdown_lines

PAGE = Path(__file__).parents[1] / "docs/results.md"
SECTIONS = outside.SECTIONS | defaults.SECTIONS | longitudinal.SECTIONS | analysis.SECTIONS


def table(cells):
    """Return a Markdown table, with its rows and columns in the order of their first cells."""
    rows = {}
    for row, column, value in cells:
        text = value if isinstance(value, str) else f"{value:.3f}".replace("-0", "−").removeprefix("0")
        rows.setdefault(row, {})[column] = text
        print(f"{row}: {column}: {text}", flush=True)
    columns = list(dict.fromkeys(column for found in rows.values() for column in found))
    body = [[row, *(found.get(column, "") for column in columns)] for row, found in rows.items()]
    return "".join(f"{line}\n" for line in markdown_lines([["", *columns], *body]))


def rewrite(section, text):
    """Replace the table that follows the section's name in a comment."""
    before, _, after = re.split(rf"(?<=<!-- {section} -->\n\n)((?:\|.*\n)*)", PAGE.read_text("utf-8"))
    PAGE.write_text(before + text + after, "utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    warnings.simplefilter("ignore", sd.UnseenLabelsWarning)
    logging.disable(logging.WARNING)
    for section in arguments.only:
        rewrite(section, table(SECTIONS[section](arguments.data_folder)))


if __name__ == "__main__":
    main()
