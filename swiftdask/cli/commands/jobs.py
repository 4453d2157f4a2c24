"""``swiftdask jobs``."""

import datetime
import json
import logging
import math
import time
from typing import TYPE_CHECKING, Any

import click

from swiftdask.cli.clusters import connect, scheduler_option
from swiftdask.cli.messages import printable
from swiftdask.cli.outputs import check_output

if TYPE_CHECKING:
    from swiftdask.service.client import Job

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 5


@click.command()
@click.argument("job_id", metavar="[ID]", required=False)
@scheduler_option(required=True)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--log", is_flag=True, help="Print the job's log.")
@click.option("--retry", is_flag=True, help="Queue the failed job again, from its checkpoint.")
@click.option("--wait", is_flag=True, help="Follow the job to its end. The status is 1 unless it finishes.")
@click.option("-o", "--output", metavar="MODEL", help="Wait for the job, and save its model from here.")
@click.option("--force", is_flag=True, help="Replace the output if it exists.")
@click.option(
    "--clear",
    "days",
    metavar="DAYS",
    type=click.FloatRange(0),
    help="Delete the jobs that ended over DAYS ago, with the scheduler's copies of their models.",
)
def jobs(
    job_id: str | None, scheduler: str, as_json: bool, log: bool, days: float | None, **acts: Any
) -> None:
    """List a scheduler's jobs, or follow one and fetch its model."""
    from swiftdask.service import client as service

    if job_id is None and (log or any(acts.values())):
        raise click.UsageError("--log, --retry, --wait and --output need a job's ID.")
    with connect(scheduler) as client:
        listed = service.jobs(client) if job_id is None else service.Jobs([service.Job(job_id, client)])
        if job_id is not None:
            _act(listed[0], **acts)
        if log:
            click.echo(printable(listed[0].log()), nl=False)
        elif days is not None:
            click.echo(f"Deleted {_clear(listed, listed.facts(), days)} of {len(listed)} jobs.")
        else:
            facts = listed.facts()
            click.echo(json.dumps(facts, default=datetime.datetime.isoformat) if as_json else _table(facts))


def wait_for_model(job: "Job") -> Any:
    """Report a job's progress until it ends, and return its model."""
    from swiftdask.service.client import JobError

    said, next_line = None, -math.inf
    for facts in job.follow():
        if facts["status"] != said or time.monotonic() >= next_line:
            logger.info("Job %s: %s%s", job.id, facts["status"], _progress(facts))
            said, next_line = facts["status"], time.monotonic() + _SECONDS_BETWEEN_LINES
    try:
        return job.result()
    except JobError as error:
        raise click.ClickException(printable(str(error))) from error


def _act(job: "Job", retry: bool, wait: bool, output: str | None, force: bool) -> None:
    if output is not None:
        check_output(output, force, kind="model")
    if retry:
        job.retry()
        job.status()
    if wait or output is not None:
        model = wait_for_model(job)
        if output is not None:
            model.save(output, overwrite=force)
            logger.info("Saved %s", output)


def _clear(listed: list["Job"], facts: list[dict[str, Any]], days: float) -> int:
    ages = [fact["ended"] and (time.time() - fact["ended"].timestamp()) / 86400 for fact in facts]
    old = [job for job, age in zip(listed, ages, strict=True) if age is not None and (age > days or not days)]
    for job in old:
        job.delete()
    return len(old)


def _progress(facts: dict[str, Any]) -> str:
    if facts["iteration"] is None:
        return ""
    return (
        f", iteration {facts['iteration']} of at most {facts['max_iter']}, objective {facts['objective']:.7g}"
    )


def _table(listed: list[dict[str, Any]]) -> str:
    lines = [f"{'ID':<12}  {'STATUS':<9}  {'SUBMITTED':<16}  {'ITERATION':>9}  {'OBJECTIVE':>13}  FIT"]
    for facts in listed:
        iteration = "" if facts["iteration"] is None else facts["iteration"]
        objective = "" if facts["objective"] is None else f"{facts['objective']:.7g}"
        lines.append(
            f"{facts['id']}  {facts['status']:<9}  {facts['submitted']:%Y-%m-%d %H:%M}  {iteration:>9}  "
            f"{objective:>13}  {facts['description']}"
            + (f", to {facts['output']}" if facts["output"] else "")
        )
        if facts["error"]:
            lines.append(f"    {facts['error']}")
    return printable("\n".join(lines))
