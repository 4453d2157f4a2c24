"""``swiftdask submit``."""

from typing import Any

import click

from swiftdask.cli.clusters import connect, scheduler_option
from swiftdask.cli.commands.jobs import wait_for_model
from swiftdask.cli.estimators import Settings, estimator_options
from swiftdask.cli.inputs import Source, input_options


@click.command()
@click.option(
    "-o",
    "--output",
    metavar="MODEL",
    help="Where to save the model: an object-store URL, or a path on the scheduler's machine.",
)
@click.option("--force", is_flag=True, help="Replace the output if it exists.")
@estimator_options()
@input_options
@scheduler_option(required=True)
@click.option("--wait", is_flag=True, help="Follow the job to its end. Ctrl-C leaves it running.")
def submit(
    source: Source, settings: Settings, output: str | None, force: bool, scheduler: str, wait: bool
) -> None:
    """Start a fit beside a Dask scheduler, and print the job's id.

    The job goes on without this machine. Fetch its model with: swiftdask jobs ID -o MODEL
    """
    from swiftdask.service import client as service

    estimator = settings.estimator(source)
    with connect(scheduler) as client:
        job = service.submit(estimator, _input(source), output=output, overwrite=force, client=client)
        click.echo(job.id)
        if wait:
            wait_for_model(job)


def _input(source: Source) -> Any:
    """Leave a store unopened, for it may be one that only the cluster can reach."""
    first, *others = source.paths
    return first if first.rstrip("/").endswith(".zarr") and not (others or source.options) else source.read()
