"""The ``swiftdask`` program: it finds the commands, and reports their messages and errors."""

import atexit
import gc
import importlib
import pkgutil
import re
from typing import Any

import click

from swiftdask.cli import commands
from swiftdask.cli.messages import messages_on_stderr, printable
from swiftdask.cluster.errors import ClusterError

_INTERRUPTED = 130


class Mistake(click.ClickException):
    """Something that the user can put right."""

    exit_code = 2


class _Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = getattr(importlib.import_module(f"{commands.__name__}.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click ends quietly when a pager or head has had enough.
            raise
        except (ValueError, OSError, MemoryError) as error:
            if ctx.params["debug"]:
                raise
            raise Mistake(with_flags(printable(str(error)) or "There is not enough memory.")) from error
        except ClusterError as error:
            raise click.ClickException(with_flags(str(error))) from error
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(_INTERRUPTED)


def with_flags(message: str) -> str:
    """Spell the library's options, where a message advises one, as the command line's.

    >>> with_flags("Give index_base=1, or give date_format. Pass overwrite=True to replace it.")
    'Give --index-base 1, or give --date-format. Pass --force to replace it.'
    """
    message = re.sub(r"\w+=True \((--\w+) on the command line\)", r"\1", message)
    for keyword, flag in _FLAGS.items():
        message = message.replace(keyword, flag)
    return _OPTION.sub(lambda found: f"--{found[1].replace('_', '-')}{' ' if found[2] else ''}", message)


_FLAGS = {
    "overwrite=True": "--force",
    "resume=True": "--resume",
    "header=True": "--header",
    "header=False": "--no-header",
    "needs modes": "needs --modes",
    "Leave out modes": "Leave out --modes",
    "with sheet": "with --sheet",
    "with variable": "with --variable",
    "with join": "with --join",
    "give encoding": "give --encoding",
}
_OPTION = re.compile(
    r"(?<=\s)(index_base|date_format|skip_empty_values|min_count|max_iter|decimal(?==))\b(=)?"
)


@click.group(cls=_Program, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="swiftdask")
@click.option("-q", "--quiet", is_flag=True, help="Show warnings and errors, but no progress.")
@click.option("--debug", is_flag=True, help="Show every message, and the traceback of an error.")
@click.pass_context
def main(ctx: click.Context, quiet: bool, debug: bool) -> None:
    """Factorize sparse event tables and tensors under a Wasserstein loss.

    Start with: swiftdask fit events.csv --modes patient,diagnosis,drug --rank 10 -o model.zarr
    """
    # Imports make a million lasting objects, and by default the collector looks them over many times.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    ctx.with_resource(messages_on_stderr("DEBUG" if debug else "WARNING" if quiet else "INFO", with_flags))
