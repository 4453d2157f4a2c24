"""Commands that fit a model, and that score new data with it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

from swiftdask.cli.console import show, show_components, show_table
from swiftdask.cli.inputs import (
    ModelAndData,
    OutcomeOptions,
    Source,
    input_options,
    model_and_data_options,
    supervision_options,
)
from swiftdask.cli.options import (
    connect,
    given_only,
    list_of,
    option_group,
    scheduler_option,
    show_samples_option,
)
from swiftdask.cli.outputs import (
    TABLE_FORMATS,
    Results,
    check_not_read,
    check_output,
    check_table_output,
    force_option,
    output_options,
    result_options,
)
from swiftdask.cli.settings import EstimatorOptions, estimator_options
from swiftdask.cluster.errors import ClusterError

logger = logging.getLogger(__name__)


@dataclass
class _Destination:
    """Where a fit keeps its checkpoint and saves its model. Making one checks that it may."""

    output: str
    force: bool
    resume: bool
    samples: bool
    show_samples: bool

    def __post_init__(self) -> None:
        from swiftdask.io.stores.archive import stored_kind

        self.checkpoint = f"{self.output.rstrip('/')}.checkpoint"
        check_not_read(self.checkpoint)
        was_stopped = stored_kind(self.checkpoint) == "checkpoint"
        if was_stopped and not (self.resume or self.force):
            raise ValueError(
                f"A fit to {self.output} was stopped. Give --resume to go on, or --force to start afresh."
            )
        self.force |= was_stopped
        check_output(self.output, self.force, "model")

    def run(self, model: Any, method: Callable[..., Any], *data: Any, client: Any) -> None:
        """Call the model's ``fit`` or ``update``, which saves it, and list its components."""
        from swiftdask.estimators.checkpoints import remove_checkpoint
        from swiftdask.io.stores.archive import stored_kind

        if not self.resume:
            remove_checkpoint(self.checkpoint)
        keeping = {"checkpoint": self.checkpoint, "resume": self.resume}
        saving = {"output": self.output, "overwrite": self.force, "samples": self.samples}
        try:
            method(*data, client=client, **keeping, **saving)
        except (KeyboardInterrupt, ClusterError):
            if stored_kind(self.checkpoint):
                logger.warning("The fit is unfinished. Repeat the command with --resume to go on.")
            raise
        remove_checkpoint(self.checkpoint)
        message = "Saved %s after %d iterations in %.1f s, with objective %.7g"
        logger.info(message, self.output, model.n_iter_, model.history_["seconds"].iloc[-1], model.objective_)
        show_components(model.summary(samples=self.show_samples))


_destination_options = option_group(
    "destination",
    lambda given: _Destination(**given),
    {
        "output": click.option(
            "-o", "--output", metavar="MODEL", required=True, help="Where to save it: a path or a URL."
        ),
        "force": force_option,
        "resume": click.option("--resume", is_flag=True, help="Go on from the checkpoint of a stopped fit."),
        "samples": click.option(
            "--samples/--no-samples", default=True, help="Whether the saved model holds the sample mode."
        ),
        "show_samples": show_samples_option,
    },
)


@click.command()
@_destination_options
@estimator_options()
@supervision_options
@input_options
@scheduler_option()
def fit(
    source: Source,
    settings: EstimatorOptions,
    outcomes: OutcomeOptions,
    destination: _Destination,
    scheduler: str | None,
) -> None:
    """Factorize a table, a tensor file or a store, and list the components.

    Each label is listed with its share of the component, and its lift: that share over its share of all the
    data. Progress is kept in MODEL.checkpoint until the fit ends. Ctrl-C saves the model as it stands.
    """
    model = settings.estimator(source)
    with connect(scheduler) as client:
        tensor = source.read()
        settings.start(model, tensor)
        destination.run(model, model.fit, tensor, outcomes.y_for(model, source, tensor), client=client)


@click.command()
@_destination_options
@click.option("--max-iter", type=click.IntRange(0), help="The most iterations. By default, the model's.")
@click.option("--tol", type=float, help="Stop once an iteration gains less. By default, the model's.")
@supervision_options
@model_and_data_options
def update(
    inputs: ModelAndData, outcomes: OutcomeOptions, destination: _Destination, **parameters: Any
) -> None:
    """Take more samples, labels or periods into a model. Components keep their numbers and names.

    INPUT is all the data, old and new. A table is read as the model's own was.
    """
    model = inputs.model.set_params(**given_only(parameters))
    y = outcomes.y_for(model, inputs.source, inputs.tensor)
    destination.run(model, model.update, inputs.tensor, y, client=inputs.client)


_mode_option = click.option("--mode", help="The mode whose slices are new. By default, the samples'.")
_over_option = click.option(
    "--over", metavar="MODE,...", type=list_of(), help="Sum over these modes, such as periods that are new."
)


@click.command()
@output_options("FILE", f"The table of loadings to write: {TABLE_FORMATS}.", check=check_table_output)
@_mode_option
@_over_option
@model_and_data_options
def transform(inputs: ModelAndData, output: str, force: bool, **options: Any) -> None:
    """Find the loadings of new samples on a model's components.

    A table is read as the model's own was, so it needs no --modes or --value. The rows of a store are
    written as they are found, so it may be of any size.
    """
    inputs.model.transform(
        inputs.tensor, client=inputs.client, output=output, overwrite=force, **given_only(options)
    )
    logger.info("Wrote %s", output)


@click.command()
@result_options("each sample's coverage")
@_mode_option
@_over_option
@model_and_data_options
def coverage(inputs: ModelAndData, results: Results, **options: Any) -> None:
    """Say what share of each new sample's data transform uses.

    It prints the spread of the shares, and names samples only in the file that -o writes.
    """
    shares = inputs.model.coverage(inputs.tensor, client=inputs.client, **given_only(options))
    shares = shares.rename("coverage")
    show_table(shares.describe(percentiles=[0.05, 0.25, 0.5]).drop(["count", "std"]).to_frame().T)
    show(f"{(shares == 0).sum():,} of {len(shares):,} have no data that the model can use.")
    results.write(shares.to_frame())


@click.command()
@_over_option
@model_and_data_options
def score(inputs: ModelAndData, **options: Any) -> None:
    """Print how well a model predicts new samples, in bits over the labels' overall shares."""
    show(f"{inputs.model.score(inputs.tensor, client=inputs.client, **given_only(options)):.4f}")
