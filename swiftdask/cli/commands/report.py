"""``swiftdask report``."""

import logging
from typing import Any

import click

from swiftdask.cli.outputs import check_output, output_options

logger = logging.getLogger(__name__)


@click.command()
@click.argument("model_path", metavar="MODEL")
@output_options("FILE.html", "The page to write.")
@click.option(
    "--names",
    metavar="MODE=FILE[:COLUMN]",
    multiple=True,
    help="A table of display names for a mode's labels. Repeatable. For example movie=movies.csv, or "
    "origin,dest=airports.csv:city.",
)
@click.option("--top", type=click.IntRange(1), help="The most labels to list for a component in each mode.")
@click.option("--ordered", metavar="MODE", multiple=True, help="Draw this mode as a curve. Repeatable.")
@click.option("--show-samples", is_flag=True, help="List the samples' labels with the other modes'.")
@click.option("--title", help="The page's heading.")
@click.option("--encoding", metavar="NAME", help="Of the tables, if not UTF-8, UTF-16 or Windows-1252.")
def report(
    model_path: str, output: str, force: bool, names: tuple[str, ...], encoding: str | None, **options: Any
) -> None:
    """Explain a model's components in one self-contained HTML page.

    The page names no sample unless --show-samples is given.
    """
    tables = [_parsed(text) for text in names]
    check_output(output, force, [model_path, *(path for _, path, _ in tables)])
    from swiftdask.analysis import reports
    from swiftdask.estimators.persistence import load_model
    from swiftdask.io.exchange import checked_suffix
    from swiftdask.io.reading import read_table
    from swiftdask.tensor.labels import key_column

    checked_suffix(output, (".html", ".htm"))
    model = load_model(model_path)
    by_mode: dict[str, Any] = {}
    for modes, path, column in tables:
        table = read_table(path, encoding=encoding)
        if column is not None and column not in table:
            raise ValueError(f"{path} has no column {column!r}. Its columns are {', '.join(table.columns)}.")
        keys = (key_column(table, mode) for mode in modes)
        key = next((name for name in keys if name not in (None, column)), table.columns[0])
        keyed = table.set_index(key, drop=key != column)
        by_mode |= dict.fromkeys(modes, keyed if column is None else keyed[column])
    given = {name: value for name, value in options.items() if value is not None}
    reports.report(model, output, names=by_mode, overwrite=force, **given)
    logger.info("Wrote %s", output)


def _parsed(text: str) -> tuple[list[str], str, str | None]:
    """Split MODES=FILE[:COLUMN]. The colon of a URL or of a drive comes before a slash."""
    modes, equals, spec = text.partition("=")
    if not (modes and equals and spec):
        raise ValueError(f"--names takes MODE=FILE, such as movie=movies.csv, not {text!r}.")
    path, colon, column = spec.rpartition(":")
    has_column = colon and not {"/", "\\"} & set(column)
    return modes.split(","), path if has_column else spec, column if has_column else None
