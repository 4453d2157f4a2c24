"""The options that name a table of the samples' outcomes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from swiftdask.cli.groups import Decorator, option_group
from swiftdask.cli.inputs import Source

if TYPE_CHECKING:
    import pandas as pd

    from swiftdask.tensor.base import Tensor


@dataclass(frozen=True)
class OutcomeTable:
    """A file with a row for each sample, and the columns that the user named."""

    path: str
    outcome: str | None = None
    group: str | None = None

    def read(self, source: Source, tensor: "Tensor") -> tuple["pd.Series", "pd.Series | None"]:
        """Return the outcomes and any groups, by sample. An outcome is missing if it is empty, NA or NaN."""
        from swiftdask.tensor.base import is_labelled
        from swiftdask.tensor.labels import key_column

        table, samples = source.read_table(self.path), tensor.labels[tensor.modes[0]]
        table = table.set_index(key_column(table, tensor.modes[0]) or table.columns[0])
        table = table.apply(lambda column: column.str.strip()).replace("", None)
        listing = f"Beside the samples' {table.index.name!r}, it has the columns {table.columns.tolist()}."
        for name in filter(None, (self.outcome, self.group)):
            if name not in table:
                raise ValueError(f"{self.path} has no column {name!r}. {listing}")
        candidates = (
            [self.outcome] if self.outcome else [name for name in table if name and name != self.group]
        )
        if len(candidates) != 1:
            raise ValueError(f"Name the column of {self.path} to predict with --outcome. {listing}")
        if not is_labelled(samples):
            table = self._in_order(table, len(samples))
        return table[candidates[0]].replace(["NA", "NaN"], None), table[self.group] if self.group else None

    def _in_order(self, table: "pd.DataFrame", size: int) -> "pd.DataFrame":
        """Sort the table of a tensor without labels. Only a full one shows whether it counts from 0 or 1."""
        from swiftdask.tensor.labels import as_numbers

        table = table.set_axis(as_numbers(table.index)).sort_index()
        if table.index.tolist() not in (list(range(size)), list(range(1, size + 1))):
            raise ValueError(
                f"The samples have no labels, so the first column of {self.path} must number all {size:,} of "
                "them, from 0 or from 1. Leave a sample's outcome empty to leave it out."
            )
        return table


def _labels_option(description: str, *, required: bool) -> Decorator:
    key = "Its key is the column named as their mode, or the first."
    return click.option("--labels", "path", metavar="FILE", required=required, help=f"{description} {key}")


_OUTCOME = click.option("--outcome", metavar="COLUMN", help="The column to predict, if in doubt.")

outcome_options = option_group(
    "outcomes",
    lambda given: OutcomeTable(**given),
    {
        "path": _labels_option("A table of the samples' outcomes.", required=True),
        "outcome": _OUTCOME,
        "group": click.option("--group", metavar="COLUMN", help="Samples that share it stay in one fold."),
    },
)
"""Adds the options to a command, which takes them as ``outcomes: OutcomeTable``."""

supervision_options = option_group(
    "outcomes",
    lambda given: OutcomeTable(**given) if "path" in given else None,
    {
        "path": _labels_option("The samples' outcomes, for supervised-cp.", required=False),
        "outcome": _OUTCOME,
    },
)
"""Adds the options to a command, which takes them as ``outcomes: OutcomeTable | None``."""


def outcomes_for(estimator: Any, outcomes: OutcomeTable | None, source: Source) -> "pd.Series | None":
    """Return the `y` with which to fit an estimator, having checked that it is given just where needed."""
    if estimator.__sklearn_tags__().target_tags.required != (outcomes is not None):
        raise ValueError("--model supervised-cp and --labels go together. Give both or neither.")
    return None if outcomes is None else outcomes.read(source, source.read())[0]
