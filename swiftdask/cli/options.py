"""What the commands' options are built from: groups, types, and the option that names a cluster."""

import csv
import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import click

Command: TypeAlias = Callable[..., Any]
Decorator: TypeAlias = Callable[[Command], Command]


def option_group(
    argument: str, build: Callable[[dict[str, Any]], Any], options: dict[str, Decorator]
) -> Decorator:
    """Return a decorator that adds `options`, by their parameter names, and passes them on as `argument`.

    `build` is given only the options that the user set.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def grouped(*positional: Any, **given: Any) -> Any:
            chosen = given_only({name: given.pop(name) for name in options})
            return command(*positional, **given, **{argument: build(chosen)})

        decorated: Command = grouped
        for option in reversed(options.values()):
            decorated = option(decorated)
        return decorated

    return decorate


def input_path(path: str) -> str:
    """Note that the running command reads `path`, so that no output replaces it. It is an option's type."""
    input_paths().append(path)
    return path


def input_paths() -> list[str]:
    """Return the paths that the running command's arguments name as inputs."""
    paths: list[str] = click.get_current_context().meta.setdefault("swiftdask.inputs", [])
    return paths


def list_of(item: Callable[[str], Any] = str) -> Callable[[str], list[Any]]:
    """Return the type of an option that takes a list, which is written as a row of a CSV file.

    >>> list_of(float)("1,2.5"), list_of()('a, "b, c"')
    ([1.0, 2.5], ['a', 'b, c'])
    """
    return lambda text: [item(field) for field in next(csv.reader([text], skipinitialspace=True))]


def number_or(*words: str) -> Callable[[str], float | str]:
    """Return the type of an option that takes a number or one of `words`."""
    return lambda text: text if text in words else float(text)


def by_mode(number: Callable[[str], Any]) -> Callable[[str], Any]:
    """Return the type of an option that takes one number, or one for each of some modes.

    >>> by_mode(int)("5"), by_mode(float)("drug=1,time=2")
    (5, {'drug': 1.0, 'time': 2.0})
    """

    def parse(text: str) -> Any:
        try:
            if "=" not in text:
                return number(text)
            return {mode: number(value) for mode, value in (item.rsplit("=", 1) for item in text.split(","))}
        except ValueError:
            raise click.BadParameter("give a number, or MODE=NUMBER,MODE=NUMBER.") from None

    return parse


def assignment(value: Callable[[str], Any], form: str) -> Callable[[str], tuple[str, Any]]:
    """Return the type of an option that is written KEY=VALUE, as `form` tells the user."""

    def parse(text: str) -> tuple[str, Any]:
        key, equals, rest = text.partition("=")
        if not (key and equals):
            raise ValueError(f"write {form}, not {text!r}.")
        return key, value(rest)

    return parse


def rank_list(text: str) -> list[int]:
    """Read ranks and ranges of them.

    >>> rank_list("2-4,10")
    [2, 3, 4, 10]
    """
    ranks: list[int] = []
    for item in text.split(","):
        first, _, last = item.partition("-")
        if not (first.strip().isdecimal() and 1 <= int(first) <= int(last or first)):
            raise ValueError(f"{item!r} is neither a rank, such as 5, nor a rising range, such as 2-8.")
        ranks += range(int(first), int(last or first) + 1)
    return ranks


def given_only(options: dict[str, Any]) -> dict[str, Any]:
    """Leave out the options that the user did not set, so that the library's defaults stay the only ones."""
    return {name: value for name, value in options.items() if not _is_unset(value)}


def _is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, tuple) and not value)


model_argument = click.argument("model_path", metavar="MODEL", type=input_path)
jobs_option = click.option("-j", "--jobs", "n_jobs", type=int, help="The number of threads. By default, all.")
seed_option = click.option("--seed", "random_state", type=click.IntRange(0), help="The random seed.")
show_samples_option = click.option("--show-samples", is_flag=True, help="List the samples' labels too.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def top_option(default: int, things: str) -> Decorator:
    """Return a decorator that adds ``--top``, the number of rows or labels to print."""
    return click.option("--top", type=click.IntRange(1), default=default, help=f"The number of {things}.")


def scheduler_option(*, required: bool = False) -> Decorator:
    """Return a decorator that adds ``--scheduler``, which a command takes as ``scheduler: str | None``."""
    return click.option(
        "--scheduler",
        metavar="ADDRESS",
        required=required,
        help="The Dask scheduler to run on. For tls://, the certificates come from Dask's configuration.",
    )


@contextmanager
def connect(scheduler: str | None) -> Iterator[Any]:
    """Yield a client of the scheduler, or ``None`` without one."""
    if scheduler is None:
        yield None
        return
    from distributed import Client, Security

    security: Any = Security(require_encryption=True) if scheduler.startswith("tls://") else None
    if security and not (security.tls_ca_file and security.tls_client_cert):
        raise ValueError(
            f"{scheduler} needs certificates. Set distributed.comm.tls.ca-file, client.cert and client.key "
            "in Dask's configuration."
        )
    # Dask logs a traceback for a lost connection, which the command reports in a line of its own.
    context = click.get_current_context()
    if not context.find_root().params["debug"]:
        for handler in logging.getLogger("distributed").handlers:
            handler.addFilter(_has_no_traceback)
            context.call_on_close(functools.partial(handler.removeFilter, _has_no_traceback))
    try:
        client = Client(scheduler, security=security)
    except (OSError, RuntimeError) as error:
        raise ValueError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from error
    with client:
        yield client


def _has_no_traceback(record: logging.LogRecord) -> bool:
    return not record.exc_info
