"""``swiftdask info``."""

import json
import math
from typing import TYPE_CHECKING, Any

import click

from swiftdask.cli.inputs import Source, input_options
from swiftdask.cli.messages import printable

if TYPE_CHECKING:
    import pandas as pd

    from swiftdask.tensor.base import Tensor

_FACTS = ("rows", "empty_keys", "empty_values", "dialect", "index_base", "rank")


@click.command()
@input_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def info(source: Source, as_json: bool) -> None:
    """Describe the tensor that an input makes.

    INPUT is a table, a tensor file or a store.
    """
    tensor = source.read()
    click.echo(json.dumps(_facts(tensor)) if as_json else describe(tensor))


def _facts(tensor: "Tensor") -> dict[str, Any]:
    facts = {"shape": tensor.shape, "nnz": tensor.nnz, "sum": tensor.sum(), "modes": tensor.modes}
    return facts | {name: tensor.attrs[name] for name in _FACTS if name in tensor.attrs}


def describe(tensor: "Tensor") -> str:
    """Return a tensor's size, and a line for each mode."""
    density = tensor.nnz / max(math.prod(tensor.shape), 1)
    lines = [
        f"{' x '.join(f'{size:,}' for size in tensor.shape)}, with {tensor.nnz:,} nonzeros "
        f"({100 * density:.3g}% of the cells) that sum to {tensor.sum():,.12g}"
    ]
    width = max(map(len, tensor.modes))
    for mode, size in zip(tensor.modes, tensor.shape, strict=True):
        lines.append(f"  {mode:<{width}} {size:>11,}  {_span(tensor.labels[mode])}")
    return printable("\n".join(lines))


def _span(labels: "pd.Index") -> str:
    if len(labels) <= 4:
        return ", ".join(labels.astype("str"))
    first, second, last = labels[[0, 1, -1]].astype("str")
    return f"{first}, {second}, ..., {last}"
