"""Groups of options that reach a command as one argument."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import click

Command: TypeAlias = Callable[..., Any]
Decorator: TypeAlias = Callable[[Command], Command]


def option_group(
    argument: str, build: Callable[[dict[str, Any]], Any], options: dict[str, Decorator]
) -> Decorator:
    """Return a decorator that adds `options`, by their parameter names, and passes them on as `argument`.

    `build` is given only the options that the user set, so that the library's defaults stay the only ones.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def grouped(*positional: Any, **given: Any) -> Any:
            values = {name: given.pop(name) for name in options}
            chosen = {name: value for name, value in values.items() if value is not None and value != ()}
            return command(*positional, **given, **{argument: build(chosen)})

        decorated: Command = grouped
        for option in reversed(options.values()):
            decorated = option(decorated)
        return decorated

    return decorate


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
