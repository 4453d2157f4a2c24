"""Commands for fits that run beside a Dask scheduler."""

import datetime
import json
import logging
import math
import time
from typing import Any

import click

import swiftdask as sd
from swiftdask.cli.console import SECONDS_BETWEEN_LINES, printable, show
from swiftdask.cli.inputs import OutcomeOptions, Source, input_options, supervision_options
from swiftdask.cli.options import connect, json_option, scheduler_option
from swiftdask.cli.outputs import check_not_read, check_output, output_options
from swiftdask.cli.settings import EstimatorOptions, estimator_options

logger = logging.getLogger(__name__)

_MINUTES_UNTIL_STALLED = 5


@click.command()
@output_options(
    "MODEL", "Where to save it: an object-store URL, or a path on the scheduler's machine.", required=False
)
@estimator_options()
@supervision_options
@input_options
@scheduler_option(required=True)
@click.option("--wait", is_flag=True, help="Follow the job to its end. Ctrl-C leaves it running.")
def submit(
    source: Source,
    settings: EstimatorOptions,
    outcomes: OutcomeOptions,
    output: str | None,
    force: bool,
    scheduler: str,
    wait: bool,
) -> None:
    """Start a fit beside a Dask scheduler, and print the job's id.

    The job goes on without this machine. Fetch its model with: swiftdask jobs ID -o MODEL
    """
    if output is not None:
        check_not_read(output)
    estimator, (X, *others) = settings.estimator(source), source.paths
    # A store stays unopened if it can, for it may be one that only the cluster reaches.
    needs_data = others or source.options or source.selection or outcomes.path or settings.starts_from_file
    with connect(scheduler) as client:
        data: Any = source.read() if needs_data or not X.rstrip("/").endswith(".zarr") else X
        settings.start(estimator, data)
        y = outcomes.y_for(estimator, source, data)
        job = sd.submit(estimator, data, y, output=output, overwrite=force, client=client)
        click.echo(job.id)
        if wait:
            _wait(job)


@click.command()
@click.argument("job_id", metavar="[ID]", required=False)
@scheduler_option(required=True)
@json_option
@click.option("--log", is_flag=True, help="Print the job's log.")
@click.option("--retry", is_flag=True, help="Queue the failed job again, from its checkpoint.")
@click.option("--wait", is_flag=True, help="Follow the job to its end. The status is 1 unless it finishes.")
@output_options("MODEL", "Wait for the job, and save its model from here.", required=False)
@click.option(
    "--clear",
    "days",
    metavar="DAYS",
    type=click.FloatRange(0),
    help="Delete the jobs that ended over DAYS ago, with the scheduler's copies of their models.",
)
def jobs(
    job_id: str | None, scheduler: str, as_json: bool, log: bool, days: float | None, **actions: Any
) -> None:
    """List a scheduler's jobs, or follow one and fetch its model."""
    from swiftdask.service.client import Jobs

    if job_id is None and (log or any(actions.values())):
        raise click.UsageError("--log, --retry, --wait and --output need a job's ID.")
    with connect(scheduler) as client:
        listed = sd.jobs(client) if job_id is None else Jobs([sd.Job(job_id, client)])
        if job_id is not None:
            _act_on_job(listed[0], **actions)
        if log:
            click.echo(printable(listed[0].log()), nl=False)
        elif days is not None:
            click.echo(f"Deleted {_clear(listed, listed.facts(), days)} of {len(listed)} jobs.")
        else:
            facts = listed.facts()
            show(json.dumps(facts, default=datetime.datetime.isoformat) if as_json else _table(facts))


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@scheduler_option(required=True)
def cancel(ids: tuple[str, ...], scheduler: str) -> None:
    """Stop jobs, and free their workers."""
    with connect(scheduler) as client:
        for job in [sd.Job(job_id, client) for job_id in ids]:
            click.echo(f"{job.id} {'is now' if job.cancel() else 'had ended as'} {job.status()}")


def _act_on_job(job: "sd.Job", retry: bool, wait: bool, output: str | None, force: bool) -> None:
    if output is not None:
        check_output(output, force, "model")
    if retry:
        job.retry()
        job.status()
    if wait or output is not None:
        _wait(job, output, force)


def _wait(job: "sd.Job", output: str | None = None, force: bool = False) -> None:
    """Pass on a job's log and progress until it ends, and save its model at any `output`."""
    last_status, next_line, lines_seen = None, -math.inf, 0
    for facts in job.follow():
        if facts["status"] != last_status or time.monotonic() >= next_line:
            lines = job.log().splitlines()
            if facts["status"] == "running" and lines[lines_seen:]:
                logger.info("%s", lines[-1])
            logger.info("Job %s: %s%s", job.id, facts["status"], _progress(facts))
            last_status, lines_seen = facts["status"], len(lines)
            next_line = time.monotonic() + SECONDS_BETWEEN_LINES
    try:
        if output is None:
            job.wait()
        else:
            job.save(output, overwrite=force)
            logger.info("Saved %s", output)
    except sd.JobError as error:
        raise click.ClickException(printable(str(error))) from error


def _clear(listed: list["sd.Job"], facts: list[dict[str, Any]], days: float) -> int:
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
        elif facts["status"] == "running" and facts["active"]:
            minutes = (time.time() - facts["active"].timestamp()) / 60
            if minutes >= _MINUTES_UNTIL_STALLED:
                lines.append(f"    No progress for {minutes:,.0f} minutes. See its --log, or cancel it.")
    return "\n".join(lines)
