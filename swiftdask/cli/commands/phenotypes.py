"""``swiftdask phenotypes``."""

import click

from swiftdask.cli.inputs import Source, input_options
from swiftdask.cli.messages import printable
from swiftdask.cli.outcomes import OutcomeTable, outcome_options
from swiftdask.cli.outputs import check_output


@click.command()
@click.argument("model_path", metavar="MODEL")
@outcome_options
@click.option("--top", type=click.IntRange(1), default=5, help="The number of labels to list from each mode.")
@click.option("-o", "--output", metavar="FILE", help="Write the table too: .csv, .tsv, .parquet or .xlsx.")
@click.option("--force", is_flag=True, help="Replace the output if it exists.")
@input_options
def phenotypes(
    model_path: str, source: Source, outcomes: OutcomeTable, top: int, output: str | None, force: bool
) -> None:
    """List the components that bear on an outcome, with their lasso coefficients.

    A table is read as the model's own was, so it needs no --modes or --value.
    """
    from swiftdask.analysis import phenotyping
    from swiftdask.estimators.persistence import load_model
    from swiftdask.io import exchange

    if output:
        exchange.checked_suffix(output, exchange.TABLE_SUFFIXES)
        check_output(output, force, [model_path, outcomes.path, *source.paths])
    model = load_model(model_path)
    tensor = source.read_for(model)
    y, groups = outcomes.read(source, tensor)
    table = phenotyping.phenotypes(model, tensor, y, groups=groups, top=top)

    modes, lines = model.modes_[1:], []
    for outcome, component, coefficient, *labels in table[table["coefficient"] != 0].itertuples(index=False):
        lines.append(f"Component {component}: {coefficient:+.3f} for {y.name} = {outcome}")
        lines += [
            f"  {mode:<{max(map(len, modes))}}  {held}" for mode, held in zip(modes, labels, strict=True)
        ]
    click.echo(printable("\n".join(lines)) or "No component helps to predict the outcome.")
    if output:
        exchange.export(table, output, overwrite=force)
