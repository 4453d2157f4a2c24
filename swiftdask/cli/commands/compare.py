"""``swiftdask compare``."""

from typing import Any

import click

from swiftdask.cli.clusters import connect, scheduler_option
from swiftdask.cli.estimators import Settings, estimator_options
from swiftdask.cli.findings import Outputs, findings_options, parse_ranks
from swiftdask.cli.inputs import Source, input_options
from swiftdask.cli.messages import printable, quietened
from swiftdask.cli.outcomes import OutcomeTable, outcome_options


def _chances(text: str) -> list[float]:
    return [float(item) for item in text.split(",")]


@click.command()
@outcome_options
@click.option("--ranks", "--rank", metavar="R,R,...", default="10", type=parse_ranks, help="Such as 5,10,20.")
@click.option(
    "--models",
    metavar="A,B,...",
    default="swift,cp-apr,marginals",
    show_default=True,
    help="Any of swift, cp-als, cp-nmu, cp-apr, gcp-gamma, gcp-bernoulli, supervised-cp, similarity-cp "
    "and, on the data itself, lasso, forest, perceptron, neighbours and marginals. Or all.",
)
@click.option("--noise", metavar="P,P,...", default="0", type=_chances, help="Chances of injected noise.")
@click.option("--folds", type=click.IntRange(3), default=5, help="The number of folds.")
@click.option("--metric", type=click.Choice(["auto", "accuracy", "pr-auc", "roc-auc"]), default="auto")
@findings_options
@estimator_options(without=("rank", "model", "fixed_modes"))
@input_options
@scheduler_option()
def compare(
    source: Source,
    settings: Settings,
    outcomes: OutcomeTable,
    outputs: Outputs,
    models: str,
    scheduler: str | None,
    **protocol: Any,
) -> None:
    """Compare models by how well their loadings predict an outcome for held-out samples.

    Each score has its 95% interval, and its difference from the first model's on the same folds. An option
    such as --max-iter goes to every model that has it.
    """
    outputs.check([*source.all_paths, outcomes.path])
    from sklearn.base import BaseEstimator, clone

    from swiftdask.analysis import comparison

    tensor = source.read()
    y, groups = outcomes.read(source, tensor)
    template = settings.estimator(source)
    chosen: dict[str, Any] = {}
    for name in comparison.MODELS if models == "all" else map(str.strip, models.split(",")):
        model = chosen[name] = comparison.MODELS.get(name, name)
        if isinstance(model, BaseEstimator):
            shared = settings.given.keys() & model.get_params().keys()
            chosen[name] = clone(model).set_params(**{key: getattr(template, key) for key in shared})

    protocol |= {"groups": groups, "random_state": template.random_state, "n_jobs": template.n_jobs}
    with (
        connect(scheduler) as client,
        quietened("swiftdask.estimators", "swiftdask.costs", "swiftdask.solver"),
    ):
        found = comparison.compare(tensor, y, models=chosen, client=client, **protocol)
    click.echo(printable(repr(found)))
    outputs.write(found.table, found.plot)
