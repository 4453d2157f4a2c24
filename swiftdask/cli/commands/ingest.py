"""``swiftdask ingest``."""

import click

from swiftdask.cli.clusters import connect, scheduler_option
from swiftdask.cli.commands.info import describe
from swiftdask.cli.inputs import Source, input_options
from swiftdask.cli.outputs import check_output, output_options


@click.command()
@output_options("STORE", "The Zarr store to write: a path or an object-store URL.")
@input_options
@scheduler_option()
def ingest(source: Source, output: str, force: bool, scheduler: str | None) -> None:
    """Turn tables or a tensor file into a store, out of core."""
    check_output(output, force, source.all_paths, "tensor store")
    from swiftdask.io.ingest import ingest as ingest_into_store

    with connect(scheduler) as client:
        tensor = ingest_into_store(source.paths, output, client=client, overwrite=force, **source.options)
    click.echo(describe(tensor))
