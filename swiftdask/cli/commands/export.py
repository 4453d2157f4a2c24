"""``swiftdask export``."""

import click

from swiftdask.cli.inputs import Source, input_options
from swiftdask.cli.outputs import check_output, output_options


@click.command()
@output_options("PATH", "What to write. Its suffix names the format.")
@input_options
def export(source: Source, output: str, force: bool) -> None:
    """Write a model or a tensor for other programs.

    If INPUT is a model, PATH may end in .csv, .tsv, .parquet or .xlsx for one table, in .nc for xarray, in
    .tns for a Tensor Toolbox ktensor, or in no suffix for a folder with a CSV file for each mode.
    Any other INPUT is written as a .tns tensor, with its labels beside it.
    """
    check_output(output, force, source.all_paths)
    from swiftdask.estimators.persistence import load_model
    from swiftdask.io import exchange
    from swiftdask.io.reading import is_store
    from swiftdask.io.stores.archive import stored_kind

    is_model = is_store(source.paths) and stored_kind(source.paths[0]) == "model"
    exchange.checked_suffix(output, exchange.MODEL_SUFFIXES if is_model else (".tns",))
    exported = load_model(source.paths[0]) if is_model else source.read()
    for file in exchange.export(exported, output, overwrite=force):
        click.echo(file)
