"""``swiftdask transform``."""

import logging

import click

from swiftdask.cli.clusters import connect, scheduler_option
from swiftdask.cli.inputs import Source, input_options
from swiftdask.cli.outputs import check_output, output_options

logger = logging.getLogger(__name__)


@click.command()
@click.argument("model_path", metavar="MODEL")
@output_options("FILE", "The table of loadings to write: .csv, .tsv, .parquet or .xlsx.")
@click.option("--mode", help="The mode whose slices are new. By default, the samples'.")
@input_options
@scheduler_option()
@click.option("-j", "--jobs", type=int, help="The number of threads. By default, all.")
def transform(
    model_path: str,
    source: Source,
    output: str,
    force: bool,
    mode: str | None,
    scheduler: str | None,
    jobs: int | None,
) -> None:
    """Find the loadings of new samples on a model's components.

    A table is read as the model's own was, so it needs no --modes or --value.
    """
    check_output(output, force, [model_path, *source.all_paths])
    import pandas as pd

    from swiftdask.estimators.persistence import load_model
    from swiftdask.io import exchange

    exchange.checked_suffix(output, exchange.TABLE_SUFFIXES)
    model = load_model(model_path).set_params(n_jobs=jobs or -1)
    tensor = source.read_for(model)
    mode = mode or model.modes_[0]
    with connect(scheduler) as client:
        loadings = model.transform(tensor, mode=mode, client=client)
    if not isinstance(loadings, pd.DataFrame):
        loadings = pd.DataFrame(loadings).rename_axis(mode)
    exchange.export(loadings, output, overwrite=force)
    logger.info("Wrote %s rows of loadings to %s", f"{len(loadings):,}", output)
