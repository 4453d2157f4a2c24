"""A job in a notebook: its progress and its objective curve, kept up to date with no widget or script."""

import threading
import time
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np

from swiftdask.cluster.errors import ClusterError

_SECONDS_BETWEEN_FRAMES = 0.5
_WIDTH, _HEIGHT = 400, 100

_CARD: jinja2.Template = jinja2.Template(
    """\
<div style="line-height: 1.7">
  <b>Job {{ id }}: {{ status }}</b><br>{{ description }}<br>
  {% if iteration is not none %}
  <progress value="{{ iteration }}" max="{{ iteration if status == 'finished' else max_iter }}"></progress>
  iteration {{ iteration }} of at most {{ max_iter }}, objective {{ '%.7g' % objective }}<br>
  <svg viewBox="-110 -10 {{ width + 130 }} {{ height + 35 }}" width="{{ width + 130 }}" font-size="12"
       role="img" aria-label="The objective at each iteration" fill="currentColor">
    <path d="M0 0V{{ height }}H{{ width }}" fill="none" stroke="currentColor" opacity="0.3"/>
    <polyline points="{{ points }}" fill="none" stroke="#1f77b4" stroke-width="2"/>
    <g text-anchor="end">
      <text x="-6" y="4">{{ '%.7g' % high }}</text>
      <text x="-6" y="{{ height + 4 }}">{{ '%.7g' % low }}</text>
      <text x="{{ width }}" y="{{ height + 18 }}">iteration {{ iteration }}</text>
    </g>
  </svg>
  {% endif %}
  {% if message %}<pre style="white-space: pre-wrap">{{ message }}</pre>{% endif %}
</div>""",
    autoescape=True,
)


def show_live(job: Any) -> None:
    """Display a `Job`, and redraw it from a thread until it ends, while the notebook runs other cells."""
    from IPython.display import display

    facts = job.info()
    frame = _frame(job, facts)
    handle = display(frame, raw=True, display_id=True)  # type: ignore[no-untyped-call]

    def redraw(frame: dict[str, str]) -> None:
        try:
            for facts in job.follow():
                if (latest := _frame(job, facts)) != frame:
                    handle.update(frame := latest, raw=True)
                time.sleep(_SECONDS_BETWEEN_FRAMES)
        except (ClusterError, ValueError):
            stale = "<i>This view has lost touch with the job, and is no longer live.</i>"
            handle.update(
                {kind: shown + stale * (kind == "text/html") for kind, shown in frame.items()}, raw=True
            )

    # A terminal cannot redraw its output, and would print every frame.
    if facts["ended"] is None and _is_in_notebook():
        threading.Thread(target=redraw, args=(frame,), daemon=True).start()


def card(facts: dict[str, Any], objectives: Sequence[float], message: str | None) -> str:
    """Return HTML that shows a job's facts, its objective at each iteration, and a message."""
    shown = np.unique(np.linspace(0, len(objectives) - 1, min(len(objectives), _WIDTH)).astype(int))
    values = np.asarray(objectives)[shown]
    shown, values = shown[np.isfinite(values)], values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if len(values) else (0.0, 0.0)
    across = _WIDTH * shown / max(len(objectives) - 1, 1)
    down = _HEIGHT * (high - values) / (high - low or 1)
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(across, down, strict=True))
    return _CARD.render(
        facts, message=message, points=points, low=low, high=high, width=_WIDTH, height=_HEIGHT
    )


def _frame(job: Any, facts: dict[str, Any]) -> dict[str, str]:
    is_preparing = facts["status"] == "running" and facts["iteration"] is None
    message = job.log().strip().rpartition("\n")[2] if is_preparing else facts["error"]
    return {"text/html": card(facts, job.history()["objective"].tolist(), message), "text/plain": repr(job)}


def _is_in_notebook() -> bool:
    from IPython.core.getipython import get_ipython

    return hasattr(get_ipython(), "kernel")
