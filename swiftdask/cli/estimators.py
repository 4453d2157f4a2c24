"""The options that make an estimator."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import click

from swiftdask.cli.groups import Decorator, by_mode, option_group
from swiftdask.cli.inputs import Source
from swiftdask.estimators.names import ESTIMATORS, named_estimator


@dataclass(frozen=True)
class Settings:
    """The estimator's options that the user gave, by the names of its parameters."""

    given: dict[str, Any]

    def estimator(self, source: Source, **parameters: Any) -> Any:
        """Return the estimator, with any files that its options name read. `parameters` are added."""
        given = self.given | parameters
        name = given.pop("model", "swift")
        estimator = named_estimator(name)
        if foreign := given.keys() - estimator.get_params().keys():
            raise ValueError(f"--model {name} has no setting {min(foreign)}. Leave out that option.")
        if "costs" in given:
            given["costs"] = _costs(given["costs"], source)
        if given.get("cap") == "none":
            given["cap"] = None
        if "init" in given:
            given["init"] = _start(given["init"], source)
        estimator.set_params(**given)._validate_params()
        return estimator


def _start(text: str, source: Source) -> Any:
    from swiftdask.estimators.persistence import load_model
    from swiftdask.io.exchange import read_ktensor, start_from
    from swiftdask.io.reading import is_store

    if text in ("auto", "random"):
        return text
    return start_from(load_model(text), source.read()) if is_store(text) else read_ktensor(text)


def _costs(texts: tuple[str, ...], source: Source) -> Any:
    from swiftdask.cli.cost_specs import parse_cost
    from swiftdask.io.tables.numbers import to_numbers
    from swiftdask.io.tables.options import ReadOptions

    if texts in (("auto",), ("cosine",)):
        return texts[0]
    names = {mode.spec: mode.name for mode in ReadOptions.of(modes=source.options.get("modes")).table_modes}
    numbers = partial(to_numbers, allow_empty=True)
    costs = {}
    for text in texts:
        modes, equals, spec = text.partition("=")
        if not equals:
            raise ValueError(f"--cost takes MODE=SPEC, such as drug=cosine, not {text!r}.")
        for mode in (names.get(mode, mode) for mode in modes.split(",")):
            if mode in costs:
                raise ValueError(f"--cost is given twice for {mode}.")
            costs[mode] = parse_cost(spec, source.read_table, numbers, mode)
    return costs


def parse_lam(text: str) -> float | tuple[float, float] | str:
    """Read one λ, a pair with a comma between them, or auto."""
    if text == "auto":
        return text
    model_side, comma, data_side = text.partition(",")
    if "," in data_side:
        raise ValueError(f"give one number, two with a comma between them, or auto, not {text!r}.")
    return (float(model_side), float(data_side)) if comma else float(text)


def _level(text: str) -> float | str:
    return text if text in ("auto", "none") else float(text)


_OPTIONS = {
    "rank": click.option("--rank", type=click.IntRange(1), required=True, help="The number of components."),
    "costs": click.option(
        "--cost",
        "costs",
        metavar="MODE=SPEC",
        multiple=True,
        help="The cost of moving mass between a mode's labels. Repeatable. For example drug=cosine, "
        "drug=none, date=line:scale=7, hour=cycle, origin,dest=airports.csv or movie=movies.csv:genres.",
    ),
    "rho": click.option("--rho", type=float, help="The larger, the less mass moves between labels."),
    "lam": click.option(
        "--lam", metavar="L[,L]", type=parse_lam, help="How firmly the model's and the data's mass are kept."
    ),
    "sparsity": click.option(
        "--sparsity",
        metavar="S|MODE=S,...",
        type=by_mode(float),
        help="Concentrate components on fewer labels.",
    ),
    "cap": click.option(
        "--cap", metavar="C", type=_level, help="Lower larger values to C. Or auto, or none."
    ),
    "smoothing": click.option(
        "--smoothing", metavar="N", type=_level, help="The worth in nonzeros of transform's prior. Or auto."
    ),
    "init": click.option("--init", metavar="START", help="auto, random, a saved model or a ktensor file."),
    "n_init": click.option("--n-init", type=click.IntRange(1), help="Keep the best of this many starts."),
    "fixed_modes": click.option(
        "--fix",
        "fixed_modes",
        metavar="A,B",
        type=lambda text: text.split(","),
        help="Modes that stay as --init has them.",
    ),
    "max_iter": click.option("--max-iter", type=click.IntRange(0), help="The most iterations."),
    "tol": click.option("--tol", type=float, help="Stop once an iteration gains less. 0 runs them all."),
    "random_state": click.option("--seed", "random_state", type=click.IntRange(0), help="The random seed."),
    "method": click.option("--method", type=click.Choice(["newton", "paper"]), help="The transport solver."),
    "model": click.option("--model", type=click.Choice(list(ESTIMATORS)), help="SWIFT, or a baseline."),
    "n_jobs": click.option(
        "-j", "--jobs", "n_jobs", type=int, help="The number of threads. By default, all."
    ),
}


def estimator_options(*, without: Collection[str] = ()) -> Decorator:
    """Return a decorator that adds the estimator's options, which a command takes as ``settings: Settings``.

    `without` names parameters, such as ``rank``, for which the command has options of its own.
    """
    return option_group(
        "settings", Settings, {name: o for name, o in _OPTIONS.items() if name not in without}
    )
