"""Commands that choose a model's settings, and that test how far it can be trusted."""

import logging
from typing import Any

import click

import swiftdask as sd
from swiftdask.cli.console import quietened, show, show_table
from swiftdask.cli.inputs import (
    ModelAndData,
    OutcomeOptions,
    Source,
    input_options,
    model_and_data_options,
    outcome_options,
    supervision_options,
)
from swiftdask.cli.options import (
    connect,
    given_only,
    input_path,
    list_of,
    number_or,
    option_group,
    rank_list,
    scheduler_option,
    seed_option,
)
from swiftdask.cli.outputs import Results, check_output, result_options
from swiftdask.cli.settings import EstimatorOptions, estimator_options, mode_name, parse_lam, parse_rho

logger = logging.getLogger(__name__)


def _rhos(text: str) -> list[Any]:
    return [parse_rho(text)] if "=" in text else list_of(number_or("auto"))(text)


def _resolution(text: str) -> int | None:
    return None if text.lower() == "none" else int(text)


def _strengths(text: str) -> tuple[str, list[float]]:
    mode, _, numbers = text.rpartition("=")
    return mode, list_of(float)(numbers)


@click.command()
@click.option("--ranks", metavar="R,R,...", required=True, type=rank_list, help="Such as 5,10,20 or 2-8.")
@click.option(
    "--rho",
    "--rhos",
    "rhos",
    metavar="X,X,...",
    multiple=True,
    type=_rhos,
    help="Values of rho to try, or one MODE=X,... as fit takes it. Repeatable.",
)
@click.option(
    "--lam",
    "lams",
    metavar="L[,L]",
    multiple=True,
    type=parse_lam,
    help="One value of lam to try, as fit takes it. Repeatable: --lam 1 --lam 1,10.",
)
@click.option(
    "--strengths",
    metavar="[MODE=]S,S,...",
    multiple=True,
    type=_strengths,
    help="Strengths to try for the given costs, or for one mode's. 0 is no cost, and 2 makes moves twice as "
    "easy. Such as 0,0.5,1,2.",
)
@click.option(
    "--resolutions",
    "--resolution",
    metavar="N,N,...",
    type=list_of(_resolution),
    help="The most pools along a mode to try, such as 256,1024,none. none is a row for every label.",
)
@click.option("--restarts", type=click.IntRange(2), help="The number of fits of each setting.")
@result_options(plot=True)
@estimator_options(without=("rank", "rho", "lam", "resolution", "fixed_modes"))
@supervision_options
@input_options
@scheduler_option()
def select(
    source: Source,
    settings: EstimatorOptions,
    outcomes: OutcomeOptions,
    rhos: tuple[list[Any], ...],
    strengths: tuple[tuple[str, list[float]], ...],
    results: Results,
    scheduler: str | None,
    **sweep: Any,
) -> None:
    """Try several ranks and settings, and recommend one.

    The gain is how well a setting predicts held-out data, in bits over the labels' overall shares. The
    stability is how well its restarts agree, from 0 to 1.
    """
    by_mode = {mode_name(mode, source): values for mode, values in strengths}
    if len(by_mode) < len(strengths) or ("" in by_mode and len(by_mode) > 1):
        raise click.UsageError("Give --strengths once for all the costs, or once for each MODE.")
    sweep["rhos"] = [rho for some in rhos for rho in some] or None
    sweep["strengths"] = by_mode.get("", by_mode) or None
    estimator = settings.estimator(source)
    with connect(scheduler) as client, quietened():
        tensor = source.read()
        settings.start(estimator, tensor)
        y = outcomes.y_for(estimator, source, tensor)
        found = sd.select(tensor, y=y, estimator=estimator, client=client, **given_only(sweep))
    show(repr(found))
    results.write(found.table.astype(dict.fromkeys(found.table.select_dtypes("object"), "str")), found.plot)


def _checked_consensus(given: dict[str, Any]) -> str | None:
    if "consensus" in given:
        check_output(given["consensus"], click.get_current_context().params["force"], "model")
    return given.get("consensus")


_consensus_option = option_group(
    "consensus",
    _checked_consensus,
    {"consensus": click.option("--consensus", metavar="MODEL", help="Save the resamples' consensus here.")},
)


@click.command()
@click.option("-n", "n", type=click.IntRange(2), help="The number of resamples. By default, 20.")
@click.option("--level", type=float, help="The intervals' coverage. By default, 0.95.")
@seed_option
@result_options("the stability and the intervals, for report --bootstrap")
@_consensus_option
@outcome_options(
    "A table of the samples' groups, or of their outcomes for supervised-cp.",
    group="Samples that share it are resampled together.",
)
@model_and_data_options
def bootstrap(
    inputs: ModelAndData, outcomes: OutcomeOptions, results: Results, consensus: str | None, **options: Any
) -> None:
    """Refit a model to resampled data, for each component's stability and its labels' intervals.

    INPUT is the data to which the model was fitted. A table is read as it was then.
    """
    with quietened():
        y = outcomes.y_for(inputs.model, inputs.source, inputs.tensor)
        groups = outcomes.column(outcomes.group, inputs.source, inputs.tensor)
        found = inputs.analyse(sd.bootstrap, groups=groups, y=y, **options)
    show(repr(found))
    results.write(found.table)
    if consensus is not None:
        found.consensus.save(consensus, overwrite=results.force)
        logger.info("Saved %s", consensus)


@click.command()
@click.argument("paths", metavar="MODEL MODEL", nargs=2, type=input_path)
@click.option("--modes", metavar="A,B", type=list_of(), help="Compare only these modes.")
@result_options()
def align(paths: tuple[str, str], modes: list[str] | None, results: Results) -> None:
    """Pair two models' components by label, and score each pair from 0 to 1."""
    table = sd.align(sd.load_model(paths[0]), sd.load_model(paths[1]), modes=modes)
    show_table(table)
    results.write(table)


@click.command()
@outcome_options(
    "A table of the samples' outcomes.",
    required=True,
    group="Samples that share it stay in one fold.",
    time="Split by this date or number, so that each fold is predicted from earlier samples.",
)
@click.option("--ranks", "--rank", metavar="R,R,...", default="10", type=rank_list, help="Such as 5,10,20.")
@click.option(
    "--models",
    metavar="A,B,...",
    default="swift,cp-apr,marginals",
    type=list_of(str.strip),
    show_default=True,
    help="Any of swift, cp-als, cp-nmu, cp-apr, gcp-gamma, gcp-bernoulli, supervised-cp, similarity-cp "
    "and, on the data itself, lasso, forest, perceptron, neighbours and marginals. Or all.",
)
@click.option(
    "--noise", metavar="P,P,...", default="0", type=list_of(float), help="Chances of injected noise."
)
@click.option("--folds", type=click.IntRange(3), default=5, help="The number of folds.")
@click.option(
    "--metric",
    type=click.Choice(["auto", "accuracy", "pr-auc", "roc-auc"]),
    default="auto",
    help="The score. auto is pr-auc of the rarer of two classes, and accuracy for more.",
)
@result_options(plot=True)
@estimator_options(without=("rank", "model", "fixed_modes"))
@input_options
@scheduler_option()
def compare(
    source: Source,
    settings: EstimatorOptions,
    outcomes: OutcomeOptions,
    results: Results,
    models: list[str],
    scheduler: str | None,
    **protocol: Any,
) -> None:
    """Compare models by how well their loadings predict an outcome for held-out samples.

    Each score has its 95% interval, and its difference from the first model's on the same folds. An option
    such as --max-iter goes to every model that has it.
    """
    from sklearn.base import BaseEstimator, clone

    from swiftdask.analysis.comparison import MODELS

    template, tensor = settings.estimator(source), source.read()
    settings.start(template, tensor)
    chosen: dict[str, Any] = {}
    for name in MODELS if models == ["all"] else models:
        model = chosen[name] = MODELS.get(name, name)
        if isinstance(model, BaseEstimator):
            shared = settings.given.keys() & model.get_params().keys()
            chosen[name] = clone(model).set_params(**{key: getattr(template, key) for key in shared})

    protocol |= {
        "groups": outcomes.column(outcomes.group, source, tensor),
        "times": outcomes.column(outcomes.time, source, tensor),
        "random_state": template.random_state,
        "n_jobs": template.n_jobs,
    }
    with connect(scheduler) as client, quietened():
        found = sd.compare(tensor, outcomes.y(source, tensor), models=chosen, client=client, **protocol)
    show(repr(found))
    results.write(found.table, found.plot)
