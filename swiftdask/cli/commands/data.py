"""Commands that describe and convert data."""

import json
import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

import swiftdask as sd
from swiftdask.cli.console import show, show_components
from swiftdask.cli.inputs import Source, input_options
from swiftdask.cli.options import assignment, connect, input_path, json_option, scheduler_option
from swiftdask.cli.outputs import check_not_read, check_output, output_options

if TYPE_CHECKING:
    from swiftdask.tensor.base import Tensor
    from swiftdask.tensor.shards import Sharded


@click.command()
@input_options
@json_option
def info(source: Source, as_json: bool) -> None:
    """Describe a tensor and account for its rows, or describe a model.

    INPUT is a table, a tensor file, a store or a model.
    """
    if (model := _model(source)) is None:
        tensor = source.read()
        facts = {"shape": tensor.shape, "nnz": tensor.nnz, "sum": tensor.sum(), "modes": tensor.modes}
        show(_json(tensor.attrs | facts) if as_json else _describe(tensor))
        return
    from swiftdask.costs.parts import costs_by_name

    summary, name = model.summary(), type(model).__name__
    if as_json:
        facts = {"shape": model.shape_, "nnz": model.nnz_, "sum": summary.sizes.sum(), "modes": model.modes_}
        facts |= {"estimator": name, "iterations": model.n_iter_, "objective": model.objective_}
        facts["components"] = summary.overview().reset_index().to_dict("records")
        show(_json(model.attrs_ | facts))
        return
    show(f"{name} after {model.n_iter_:,} iterations, with objective {model.objective_:.7g}")
    show(f"Fitted to {_size(model.shape_, model.nnz_, summary.sizes.sum())}")
    costs, (samples, second, *further) = costs_by_name(model.costs_, model.modes_), model.modes_
    for mode in (samples, *model.attrs_.get("parts", [second]), *further):
        show(f"  Cost of {mode}: {costs[mode].description if mode in costs else 'none'}")
    show_components(summary)


@click.command()
@output_options("STORE", "The Zarr store to write: a path or an object-store URL.")
@click.option("--append", is_flag=True, help="Add new samples to the store, without rewriting it.")
@input_options
@scheduler_option()
def ingest(source: Source, output: str, force: bool, append: bool, scheduler: str | None) -> None:
    """Turn tables or a tensor file into a store, out of core."""
    if force and append:
        raise click.UsageError("--force replaces the store, and --append adds to it. Give one of them.")
    check_output(output, force or append, "tensor store")
    if source.selection:
        from swiftdask.ingestion import options_for_append

        options = options_for_append(output, source.options) if append else dict(source.options)
        like = options.pop("like", None)
        selected = replace(source, options=options).read(like)
        tensor = sd.write_tensor(selected, output, overwrite=force, append=append)
    else:
        options = source.options | {"overwrite": force, "append": append}
        with connect(scheduler) as client:
            tensor = sd.ingest(source.paths, output, client=client, **options)
    show(_describe(tensor))


@click.command()
@click.argument(
    "parts", metavar="PART=STORE...", nargs=-1, required=True, type=assignment(input_path, "PART=STORE")
)
@output_options("STORE", "The Zarr store to write: a path or an object-store URL.")
@click.option(
    "--unobserved",
    metavar="PART",
    multiple=True,
    help="A sample that this part lacks was not observed in it, rather than zero. Repeatable.",
)
@scheduler_option()
def stack(
    parts: list[tuple[str, str]], output: str, force: bool, unobserved: list[str], scheduler: str | None
) -> None:
    """Put stores that share their samples side by side, out of core.

    Make each with ingest. A part's name then serves wherever a mode's does, and the commands that apply a
    model take new data as PART=PATH, for some or all of the parts:

    \b
      swiftdask stack diagnosis=dx.zarr drug=rx.zarr -o stays.zarr
      swiftdask transform model.zarr diagnosis=new-dx.csv drug=new-rx.csv -o rows.csv
    """  # noqa: D301
    if len(named := dict(parts)) < len(parts):
        raise click.UsageError("Give each part a name of its own.")
    check_output(output, force, "tensor store")
    with connect(scheduler) as client:
        show(_describe(sd.stack(named, unobserved=unobserved, output=output, client=client, overwrite=force)))


@click.command()
@output_options("PATH", "What to write. Its suffix names the format.")
@click.option(
    "--raw", is_flag=True, help="Write a model's raw factors, rather than the model in the data's units."
)
@click.option(
    "--samples/--no-samples",
    default=True,
    help="Whether to write each sample's label and loadings of a model.",
)
@input_options
def export(source: Source, output: str, force: bool, raw: bool, samples: bool) -> None:
    """Write a model or a tensor for other programs.

    If INPUT is a model, PATH may end in .csv, .tsv, .parquet or .xlsx for one table, in .nc for xarray, in
    .tns for a Tensor Toolbox ktensor, or in no suffix for a folder with a CSV file for each mode.
    Any other INPUT is written as a .tns tensor, with its labels beside it.
    """
    from swiftdask.io import exchange

    check_output(output, force)
    model = _model(source)
    exchange.checked_suffix(output, (".tns",) if model is None else exchange.MODEL_SUFFIXES)
    exported = source.read() if model is None else model
    for file in exchange.export_paths(exported, output):
        check_not_read(file)
    for written in sd.export(exported, output, overwrite=force, raw=raw, samples=samples):
        click.echo(written)


def _model(source: Source) -> Any:
    """Return the model that the input names, if it is one."""
    from swiftdask.io.reading import is_store
    from swiftdask.io.stores.archive import stored_kind

    if not (is_store(source.paths) and stored_kind(source.paths[0]) == "model"):
        return None
    if source.options or source.selection:
        raise ValueError(f"{source.paths[0]} is a model, so it takes no options for reading. Leave them out.")
    return sd.load_model(source.paths[0])


def _json(facts: dict[str, Any]) -> str:
    return json.dumps(facts, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))


def _size(shape: tuple[int, ...], nnz: int, total: float) -> str:
    return (
        f"{' x '.join(f'{size:,}' for size in shape)}, with {nnz:,} nonzeros "
        f"({100 * nnz / max(math.prod(shape), 1):.3g}% of the cells) that sum to {total:,.12g}"
    )


def _describe(tensor: "Tensor") -> str:
    """Return a tensor's size, a line for each mode or part, its exposure, and what became of its rows."""
    from swiftdask.io.tables.ledger import ledger_lines
    from swiftdask.tensor.shards import Sharded, sharded

    labels = [(mode, sharded(tensor.labels, mode)) for mode in tensor.modes]
    if tensor.parts:
        labels[1:2] = [(name, Sharded.of(part.labels)) for name, part in tensor.parts.items()]
    lines, width = [_size(tensor.shape, tensor.nnz, tensor.sum())], max(len(name) for name, _ in labels)
    lines += [f"  {name:<{width}} {len(own):>11,}  {_first_and_last(own)}" for name, own in labels]
    if tensor.exposure is not None:
        over = ", ".join(tensor.modes[mode] for mode in tensor.exposure.modes)
        lines.append(
            f"The exposure is by {over}, and its mean over all cells is {tensor.exposure.mean():.3g}"
        )
    for text, rows, total in ledger_lines(tensor.attrs):
        lines.append(f"Rows {text}: {rows:,}" + ("" if total is None else f", with a sum of {total:,.12g}"))
    return "\n".join(lines)


def _first_and_last(labels: "Sharded") -> str:
    import numpy as np

    size = len(labels)
    places = np.arange(size) if size <= 4 else np.array([0, 1, size - 1])
    shown = list(labels.take(places).astype("str"))
    return ", ".join(shown if size <= 4 else [*shown[:2], "...", shown[2]])
