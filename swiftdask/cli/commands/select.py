"""``swiftdask select``."""

from typing import Any

import click

from swiftdask.cli.clusters import connect, scheduler_option
from swiftdask.cli.estimators import Settings, estimator_options, parse_lam
from swiftdask.cli.findings import Outputs, findings_options, parse_ranks
from swiftdask.cli.inputs import Source, input_options
from swiftdask.cli.messages import quietened
from swiftdask.cli.outcomes import OutcomeTable, outcomes_for, supervision_options


def _rhos(ctx: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> list[float] | None:
    try:
        return [float(item) for text in texts for item in text.split(",")] or None
    except ValueError:
        raise click.BadParameter("give numbers with commas between them.") from None


@click.command()
@click.option("--ranks", metavar="R,R,...", required=True, type=parse_ranks, help="Such as 5,10,20 or 2-8.")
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
@findings_options
@estimator_options(without=("rank", "rho", "lam", "fixed_modes"))
@supervision_options
@input_options
@scheduler_option()
def select(
    source: Source,
    settings: Settings,
    outcomes: OutcomeTable | None,
    lams: tuple[Any, ...],
    outputs: Outputs,
    scheduler: str | None,
    **sweep: Any,
) -> None:
    """Try several ranks and settings, and recommend one.

    The gain is how well a setting predicts held-out data, in bits over the labels' overall shares. The
    stability is how well its restarts agree, from 0 to 1.
    """
    outputs.check([*source.all_paths, *([outcomes.path] if outcomes else [])])
    from swiftdask.analysis import selection

    estimator, tensor = settings.estimator(source), source.read()
    y = outcomes_for(estimator, outcomes, source)
    with connect(scheduler) as client, quietened("swiftdask.estimators", "swiftdask.costs"):
        found = selection.select(tensor, y=y, lams=lams or None, estimator=estimator, client=client, **sweep)
    click.echo(repr(found))
    outputs.write(found.table.astype({"lam": "str"} if "lam" in found.table else {}), found.plot)
