"""Groups of options that reach a command as one argument."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

Command: TypeAlias = Callable[..., Any]
Decorator: TypeAlias = Callable[[Command], Command]


def option_group(
    argument: str, build: Callable[[dict[str, Any]], Any], options: Mapping[str, Decorator]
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
