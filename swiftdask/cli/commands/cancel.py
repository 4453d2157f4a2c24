"""``swiftdask cancel``."""

import click

from swiftdask.cli.clusters import connect, scheduler_option


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@scheduler_option(required=True)
def cancel(ids: tuple[str, ...], scheduler: str) -> None:
    """Stop jobs, and free their workers."""
    from swiftdask.service.client import Job

    with connect(scheduler) as client:
        for job in [Job(job_id, client) for job_id in ids]:
            click.echo(f"{job.id} {'is now' if job.cancel() else 'had ended as'} {job.status()}")
