"""The option that sends work to a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from swiftdask.cli.groups import Decorator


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
    try:
        client = Client(scheduler, security=security)
    except (OSError, RuntimeError) as error:
        raise ValueError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from error
    with client:
        yield client
