"""``swiftdask select``."""

import io
import logging
from typing import Any

import click

from swiftdask.cli.clusters import connect, scheduler_option
from swiftdask.cli.estimators import Settings, estimator_options, parse_lam
from swiftdask.cli.inputs import Source, input_options
from swiftdask.cli.messages import quietened
from swiftdask.cli.outputs import check_output

logger = logging.getLogger(__name__)

_PICTURES = (".png", ".svg", ".pdf")


def _ranks(text: str) -> list[int]:
    ranks: list[int] = []
    for item in text.split(","):
        first, _, last = item.partition("-")
        if not (first.strip().isdecimal() and 1 <= int(first) <= int(last or first)):
            raise ValueError(f"{item!r} is neither a rank, such as 5, nor a rising range, such as 2-8.")
        ranks += range(int(first), int(last or first) + 1)
    return ranks


def _rhos(ctx: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> list[float] | None:
    try:
        return [float(item) for text in texts for item in text.split(",")] or None
    except ValueError:
        raise click.BadParameter("give numbers with commas between them.") from None


@click.command()
@click.option("--ranks", metavar="R,R,...", required=True, type=_ranks, help="Such as 5,10,20 or 2-8.")
@click.option(
    "--rho", "--rhos", "rhos", metavar="X,X,...", multiple=True, callback=_rhos, help="Values of rho to try."
)
@click.option(
    "--lam",
    "lams",
    metavar="L[,L]",
    multiple=True,
    type=parse_lam,
    help="One value of lam to try, as fit takes it. Repeatable: --lam 1 --lam 1,10.",
)
@click.option("--restarts", type=click.IntRange(2), default=3, help="The number of fits of each setting.")
@click.option(
    "-o",
    "--output",
    "outputs",
    metavar="FILE",
    multiple=True,
    help="Write the plot (.png, .svg, .pdf) or the table (.csv, .tsv, .parquet, .xlsx). Repeatable.",
)
@click.option("--force", is_flag=True, help="Replace the outputs if they exist.")
@estimator_options(without=("rank", "rho", "lam", "fixed_modes"))
@input_options
@scheduler_option()
def select(
    source: Source,
    settings: Settings,
    lams: tuple[Any, ...],
    outputs: tuple[str, ...],
    force: bool,
    scheduler: str | None,
    **sweep: Any,
) -> None:
    """Try several ranks and settings, and recommend one.

    The gain is how well a setting predicts held-out data, in bits over the labels' overall shares. The
    stability is how well its restarts agree, from 0 to 1.
    """
    from swiftdask.analysis import selection
    from swiftdask.estimators.exchange import TABLE_SUFFIXES, checked_suffix, export
    from swiftdask.storage.locations import locate

    suffixes = {output: checked_suffix(output, _PICTURES + TABLE_SUFFIXES) for output in outputs}
    for output in outputs:
        check_output(output, force, source.paths)
    estimator, tensor = settings.estimator(source), source.read()
    with connect(scheduler) as client, quietened("swiftdask.estimators", "swiftdask.costs"):
        found = selection.select(tensor, lams=lams or None, estimator=estimator, client=client, **sweep)
    click.echo(repr(found))

    for output, suffix in suffixes.items():
        if suffix in _PICTURES:
            picture = io.BytesIO()
            found.plot().savefig(picture, format=suffix[1:], dpi=150)
            locate(output).write(picture.getvalue())
        else:
            table = found.table.astype({"lam": "str"} if "lam" in found.table else {})
            export(table, output, overwrite=force)
        logger.info("Wrote %s", output)
