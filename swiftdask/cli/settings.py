"""The options that make an estimator."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

import swiftdask as sd
from swiftdask.cli.cost_specs import CostSpec
from swiftdask.cli.inputs import Source
from swiftdask.cli.options import (
    Decorator,
    by_mode,
    input_path,
    jobs_option,
    list_of,
    number_or,
    option_group,
    seed_option,
)
from swiftdask.estimators.names import ESTIMATORS, named_estimator

if TYPE_CHECKING:
    from swiftdask.tensor.base import Tensor

_STARTS = ("auto", "random")


@dataclass(frozen=True)
class EstimatorOptions:
    """The estimator's options that the user gave, by the names of its parameters."""

    given: dict[str, Any]

    def estimator(self, source: Source) -> Any:
        """Return the estimator, with its costs' files read. `start` then gives it a start from a file."""
        given = dict(self.given)
        name = given.pop("model", "swift")
        estimator = named_estimator(name)
        if foreign := given.keys() - estimator.get_params().keys():
            raise ValueError(f"--model {name} has no setting {min(foreign)}. Leave out that option.")
        if "costs" in given:
            given["costs"] = _costs(given["costs"], source)
        for parameter in given.keys() & {"rho", "sparsity", "resolution", "cap"}:
            given[parameter] = _as_parameter(given[parameter], source)
        if self.starts_from_file:
            del given["init"]
        estimator.set_params(**given)
        if not self.starts_from_file:  # Otherwise the checks wait for fit, as some need the start.
            estimator.check_params()
        return estimator

    @property
    def starts_from_file(self) -> bool:
        """Whether ``--init`` names a saved model or a ktensor file."""
        return self.given.get("init", "auto") not in _STARTS

    def start(self, estimator: Any, tensor: "Tensor") -> None:
        """Give the estimator its start from a file, if any. A model is matched to the data by label."""
        from swiftdask.io.reading import is_store

        if self.starts_from_file:
            path = self.given["init"]
            init = sd.start_from(sd.load_model(path), tensor) if is_store(path) else sd.read_ktensor(path)
            estimator.set_params(init=init)


def mode_name(written: str, source: Source) -> str:
    """Return the name of a mode that may be written as in ``--modes``, with its bin."""
    from swiftdask.io.tables.options import ReadOptions

    modes = ReadOptions.of(modes=source.options.get("modes")).table_modes
    return next((mode.name for mode in modes if mode.spec == written), written)


def _as_parameter(value: Any, source: Source) -> Any:
    """Return an option's value with its modes by their names, and with None for the word none.

    An option's type cannot return None, since click takes that for an option that was left out.
    """
    if isinstance(value, dict):
        return {mode_name(mode, source): _as_parameter(own, source) for mode, own in value.items()}
    return None if value == "none" else value


def _costs(pairs: tuple[tuple[list[str], CostSpec], ...], source: Source) -> Any:
    costs = {}
    for modes, spec in pairs:
        if not modes:
            if len(pairs) > 1:
                raise ValueError(f"--cost {spec.text} sets every mode, so it stands alone. Write MODE=SPEC.")
            return spec.text
        for mode in (mode_name(mode, source) for mode in modes):
            if mode in costs:
                raise ValueError(f"--cost is given twice for {mode}.")
            costs[mode] = spec.cost(source.table, mode)
    return costs


def _cost(text: str) -> tuple[list[str], CostSpec]:
    if text in ("auto", "cosine"):
        return [], CostSpec.of(text)
    modes, equals, written = text.partition("=")
    if not (modes and equals):
        raise ValueError(f"write MODE=SPEC, such as drug=names, not {text!r}.")
    spec = CostSpec.of(written)
    # Every word is guarded as an input, since telling which one is the file takes a slow import.
    for word in spec.inputs:
        input_path(word or text)
    return modes.split(","), spec


def parse_lam(text: str) -> float | tuple[float, float] | str:
    """Read one λ, a pair with a comma between them, or auto."""
    if text == "auto":
        return text
    model_side, comma, data_side = text.partition(",")
    if "," in data_side:
        raise ValueError(f"give one number, two with a comma between them, or auto, not {text!r}.")
    return (float(model_side), float(data_side)) if comma else float(text)


parse_rho = by_mode(number_or("auto"))


_OPTIONS = {
    "rank": click.option("--rank", type=click.IntRange(1), required=True, help="The number of components."),
    "costs": click.option(
        "--cost",
        "costs",
        metavar="MODE=SPEC",
        type=_cost,
        multiple=True,
        help="The cost of moving mass between a mode's labels. Repeatable. For example drug=names, "
        "code=names:codes.csv:title, code=hierarchy:prefixes=1,3:names=titles.csv, date=line, "
        "ppm=line:shift=0.02, hour=cycle, origin,dest=airports.csv or drug=none. "
        "Here and below, MODE may be a part of a stacked mode.",
    ),
    "rho": click.option(
        "--rho",
        metavar="X|MODE=X,...",
        type=parse_rho,
        help="The larger, the sharper the transport. Or auto.",
    ),
    "lam": click.option(
        "--lam", metavar="L[,L]", type=parse_lam, help="How firmly the model's and the data's mass are kept."
    ),
    "sparsity": click.option(
        "--sparsity",
        metavar="S|MODE=S,...",
        type=by_mode(float),
        help="Concentrate components on fewer labels.",
    ),
    "resolution": click.option(
        "--resolution",
        metavar="N|MODE=N,...",
        type=by_mode(lambda text: text if text == "none" else int(text)),
        help="The most pools of similar labels along a mode. With none, each label is its own.",
    ),
    "cap": click.option("--cap", metavar="C", type=number_or("none"), help="Lower larger values to C."),
    "smoothing": click.option(
        "--smoothing", metavar="N", type=number_or("auto"), help="The worth in nonzeros of transform's prior."
    ),
    "init": click.option(
        "--init",
        metavar="START",
        type=lambda text: text if text in _STARTS else input_path(text),
        help="auto, random, a saved model or a ktensor file.",
    ),
    "n_init": click.option("--n-init", type=click.IntRange(1), help="Keep the best of this many starts."),
    "fixed_modes": click.option(
        "--fix",
        "fixed_modes",
        metavar="A,B",
        type=list_of(),
        help="Modes that stay as --init has them.",
    ),
    "max_iter": click.option("--max-iter", type=click.IntRange(0), help="The most iterations."),
    "tol": click.option("--tol", type=float, help="Stop once an iteration gains less. 0 runs them all."),
    "random_state": seed_option,
    "method": click.option("--method", type=click.Choice(["newton", "paper"]), help="The transport solver."),
    "model": click.option("--model", type=click.Choice(list(ESTIMATORS)), help="SWIFT, or a baseline."),
    "n_jobs": jobs_option,
}


def estimator_options(*, without: Collection[str] = ()) -> Decorator:
    """Return a decorator that adds the estimator's options, taken as ``settings: EstimatorOptions``.

    `without` names parameters, such as ``rank``, for which the command has options of its own.
    """
    return option_group(
        "settings", EstimatorOptions, {name: o for name, o in _OPTIONS.items() if name not in without}
    )
