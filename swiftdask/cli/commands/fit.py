"""``swiftdask fit``."""

import logging
from typing import Any

import click

from swiftdask.cli.clusters import connect, scheduler_option
from swiftdask.cli.estimators import Settings, estimator_options
from swiftdask.cli.inputs import Source, input_options
from swiftdask.cli.listing import list_components
from swiftdask.cli.messages import progress_bar
from swiftdask.cli.outcomes import OutcomeTable, outcomes_for, supervision_options
from swiftdask.cli.outputs import check_output, output_options

logger = logging.getLogger(__name__)


@click.command()
@output_options("MODEL", "Where to save the model: a path or an object-store URL.")
@estimator_options()
@supervision_options
@input_options
@scheduler_option()
@click.option("--resume", is_flag=True, help="Go on from the checkpoint of a fit that was stopped.")
@click.option("--samples/--no-samples", default=True, help="Whether the saved model holds the sample mode.")
@click.option("--show-samples", is_flag=True, help="List the samples' labels with the other modes'.")
def fit(
    source: Source,
    settings: Settings,
    outcomes: OutcomeTable | None,
    output: str,
    force: bool,
    scheduler: str | None,
    resume: bool,
    samples: bool,
    show_samples: bool,
) -> None:
    """Factorize a table, a tensor file or a store, and list the components.

    Progress is kept in MODEL.checkpoint until the fit ends. Ctrl-C saves the model as it stands.
    """
    from swiftdask.estimators.checkpoints import remove_checkpoint
    from swiftdask.io.stores.archive import stored_kind

    checkpoint = f"{output.rstrip('/')}.checkpoint"
    was_stopped = stored_kind(checkpoint) == "checkpoint"
    if was_stopped and not (resume or force):
        raise ValueError(
            f"A fit to {output} was stopped. Give --resume to go on, or --force to start afresh."
        )
    overwrite = force or was_stopped
    check_output(output, overwrite, source.all_paths, "model")
    model = settings.estimator(source)
    y = outcomes_for(model, outcomes, source)

    with connect(scheduler) as client:
        tensor = source.read()
        if not resume:
            remove_checkpoint(checkpoint)
        try:
            with progress_bar(model.max_iter) as observe:
                model.fit(tensor, y, client=client, observers=[observe], checkpoint=checkpoint, resume=resume)
        except KeyboardInterrupt:
            if hasattr(model, "factors_"):
                _save(model, output, overwrite, samples)
                logger.warning("The fit is unfinished. Repeat the command with --resume to go on.")
            raise
    _save(model, output, overwrite, samples)
    remove_checkpoint(checkpoint)
    click.echo(list_components(model, model.modes_ if show_samples else model.modes_[1:]))


def _save(model: Any, output: str, overwrite: bool, samples: bool) -> None:
    model.save(output, overwrite=overwrite, samples=samples)
    seconds = model.history_["seconds"].iloc[-1]
    message = "Saved %s after %d iterations in %.1f s, with objective %.7g"
    logger.info(message, output, model.n_iter_, seconds, model.objective_)
