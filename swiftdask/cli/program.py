"""The ``swiftdask`` program: it gathers the commands, and reports their messages and errors."""

import atexit
import gc
from collections import Counter
from typing import Any

import click
from click.types import BoolParamType, FloatParamType, FuncParamType, IntParamType

from swiftdask.cli.commands import data, fitting, jobs, reading, validation
from swiftdask.cli.console import messages_on_stderr, printable
from swiftdask.cluster.errors import ClusterError
from swiftdask.io.termination import interrupt_on_termination

_SECTIONS = {
    title: [command for command in vars(module).values() if isinstance(command, click.Command)]
    for title, module in {
        "Data": data,
        "Fitting and scoring": fitting,
        "Reading a model": reading,
        "Testing a model": validation,
        "Jobs on a cluster": jobs,
    }.items()
}


class Mistake(click.ClickException):
    """Something that the user can put right."""

    exit_code = 2


class _Program(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:<10}", each.get_short_help_str(96)) for each in commands])

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        if command is not None:
            _refuse_repeats(command, rest)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with interrupt_on_termination():
                return super().invoke(ctx)
        except BrokenPipeError:  # click exits quietly when a pager or head closes the pipe.
            raise
        except click.BadParameter as error:
            # Older versions of click drop the reason that a parsing function gives.
            is_function = error.param is not None and isinstance(error.param.type, FuncParamType)
            if is_function and isinstance(error.__context__, ValueError) and not error.__suppress_context__:
                raise click.BadParameter(str(error.__context__), error.ctx, error.param) from error
            raise
        except (ValueError, OSError, MemoryError, ClusterError) as error:
            if ctx.params["debug"]:
                raise
            kind = click.ClickException if isinstance(error, ClusterError) else Mistake
            raise kind(printable(str(error)) or "There is not enough memory.") from error
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(130)


def _refuse_repeats(command: click.Command, args: list[str]) -> None:
    """Refuse a second name or list for one option, of which click would silently keep only the last.

    A later number, choice or flag still overrides an earlier one, as nobody can mean both.
    """
    *_, given = command.make_parser(click.Context(command, resilient_parsing=True)).parse_args(list(args))
    for option, count in Counter(given).items():
        overrides = isinstance(option.type, IntParamType | FloatParamType | BoolParamType | click.Choice)
        if count > 1 and not (option.multiple or overrides):
            name = option.opts[0]
            raise Mistake(
                f"{name} is given {count} times. Give it once, as {name} {option.metavar or 'NAME'}."
            )


@click.group(
    cls=_Program,
    commands=[command for commands in _SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="swiftdask")
@click.option("-q", "--quiet", is_flag=True, help="Show warnings and errors, but no progress.")
@click.option("--debug", is_flag=True, help="Show every message, and the traceback of an error.")
@click.pass_context
def main(ctx: click.Context, quiet: bool, debug: bool) -> None:
    """Factorize sparse event tables and tensors under a Wasserstein loss.

    Start with: swiftdask fit events.csv --modes patient,diagnosis,drug --rank 10 -o model.zarr
    """
    # Imports create a million long-lived objects, which the garbage collector would scan many times.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    ctx.with_resource(messages_on_stderr("DEBUG" if debug else "WARNING" if quiet else "INFO"))
