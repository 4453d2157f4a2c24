"""Titles: the few labels that tell each component from the others."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from swiftdask.cp.levels import Level
from swiftdask.cp.mode_summary import MIN_PART, MIN_PRESENCE, MOSTLY, TELLING_LIFT, Leader, ModeSummary
from swiftdask.cp.ordering import MAX_POINTS
from swiftdask.native.arrays import Floats
from swiftdask.tensor.parts import STACKED_MODE

# A group is in a title only if it holds this share of what the largest group holds. Otherwise an excess of
# meat would title a component of drinks, whose own department is too common to have any lift.
_MIN_GROUP = 0.2
# A title chooses among this many labels of each level. A label's score is multiplied by this discount for
# each earlier title that has it.
_CANDIDATES, _REPEAT_DISCOUNT = 8, 0.25
_CODE = r"^(?:\S*\d\S*|.{0,2})$"


def describe(modes: Sequence[ModeSummary], shares: Floats) -> list[str]:
    """Describe the components from the largest on, each avoiding the words of those before it.

    `modes` are those after the first, and `shares` are the components' shares of the data.
    """
    listed = {mode.mode: _at_each_level(mode) for mode in modes if not mode.is_ordered}
    curves = [mode for mode in modes if mode.is_ordered]
    # A title has two labels, or three if the stacked mode has that many parts.
    least = 3 if sum(mode.axis == STACKED_MODE for mode in modes) > 2 else 2
    descriptions: dict[int, str] = {}
    uses: Counter[tuple[str, str]] = Counter()
    for component in np.argsort(-shares, kind="stable").tolist():
        present = [mode.mode for mode in modes if _is_prominent(mode, component)]
        views = {name: levels for name, levels in listed.items() if name in present}
        own_curves = [curve for curve in curves if curve.mode in present]
        ranked = _most_telling(views, component, uses)
        for count in range(least, least + 3):
            text = _worded(ranked[:count], present, own_curves, component)
            if text not in descriptions.values():
                break
        else:
            text = f"{text} (component {component})"
        descriptions[component] = text
        uses.update(ranked[:count])
    return [descriptions[component] for component in range(len(shares))]


def shortened(text: str, length: int) -> str:
    """Cut text to a length. A path such as ``heart|rhythm|slow`` keeps its end, which says the most.

    >>> shortened("heart|rhythm|slow", 13), shortened("acetaminophen", 8)
    ('…rhythm|slow', 'acetami…')
    """
    text = " ".join(text.split())
    if len(text) <= length:
        return text
    if "|" not in text:
        return text[: length - 1].rstrip() + "…"
    return "…" + (text[-length:].partition("|")[2] or shortened(text.rpartition("|")[2], length - 1))


def _at_each_level(mode: ModeSummary) -> list[ModeSummary]:
    """Return the mode at each level that a title may use, finest first."""
    views, texts = [mode], [pd.Index(mode.text(np.arange(min(len(mode.labels), MAX_POINTS))))]
    for level in reversed(mode.levels):
        view = _by_nodes(mode, level)
        # A code is no less a code for its ancestor's name, so names are judged without those.
        plain = _by_nodes(replace(mode, levels=()), level)
        text = pd.Index(plain.text(np.arange(len(plain.labels))))
        if mode.names is not None:
            # A bare code such as I50 says less than the name of any label under it, so it gets no lift.
            view = replace(view, overall=np.where(text.str.contains(_CODE), 0, view.overall))
        views.append(view)
        texts.append(text[:MAX_POINTS])
    # Identifiers tell a reader nothing, so a level of mere numbers serves only if no level has words.
    if all(text.str.contains(_CODE).all() for text in texts):
        return views
    return [view for view, text in zip(views, texts, strict=True) if not text.str.isdecimal().all()]


def _by_nodes(mode: ModeSummary, level: Level) -> ModeSummary:
    """Return the mode added up by a level, in which a node of one label has that label's display name."""
    view = mode.rolled_up(level)
    if mode.names is None:
        return view
    labels, nodes = level.members.nonzero()
    is_lone = np.bincount(nodes)[nodes] == 1
    names = pd.Series(mode.names.to_numpy()[labels[is_lone]], nodes[is_lone], object)
    names = names.reindex(range(len(view.labels)))
    return replace(view, names=names if view.names is None else names.where(names.notna(), view.names))


def _is_prominent(part: ModeSummary, component: int) -> bool:
    """Say whether a part may name a component, which takes more than to be listed. A whole mode may."""
    least = max(MIN_PART, MIN_PRESENCE * part.usual_share)
    return part.is_held(component) and bool(part.shares[component] >= least)


def _most_telling(
    views: Mapping[str, Sequence[ModeSummary]], component: int, uses: Counter[tuple[str, str]]
) -> list[tuple[str, str]]:
    """Return (mode, name) pairs, with each mode's best before any second. If none tells, the largest."""
    candidates = []
    for name, (mode, *levels) in views.items():
        scored = (_evidence(view, component, uses) for view in (mode, *levels))
        best = max(scored, key=lambda pairs: round(sum(evidence for evidence, _ in pairs[:2]), 9))
        share = mode.shares[component]
        if not best and MOSTLY < share < 1 - MIN_PART:  # Smaller parts alone would misname the component.
            best = [(np.inf, _brief(mode, leader)) for leader in mode.leaders(component, 1, "loading")]
        candidates += [(place, -share * score, name, text) for place, (score, text) in enumerate(best)]
    if views and not candidates:
        mode = max((each[0] for each in views.values()), key=lambda mode: mode.shares[component])
        return [
            (mode.mode, _brief(mode, leader)) for leader in mode.leaders(component, _CANDIDATES, "loading")
        ]
    return [(name, text) for _, _, name, text in sorted(candidates)]


def _evidence(mode: ModeSummary, component: int, uses: Counter[tuple[str, str]]) -> list[tuple[float, str]]:
    """Return the telling names, best first, each with its term in the divergence from the overall shares."""
    terms: dict[str, float] = {}
    least = _MIN_GROUP * mode.loadings[:, component].max() if mode.is_rolled_up else 0
    for leader in mode.telling(component, _CANDIDATES):
        if leader.loading >= least:
            terms.setdefault(_brief(mode, leader), leader.loading * np.log(leader.lift))
    scored = [(term * _REPEAT_DISCOUNT ** uses[mode.mode, text], text) for text, term in terms.items()]
    return sorted(scored, key=lambda pair: -pair[0])


def _worded(
    chosen: Sequence[tuple[str, str]], modes: Sequence[str], curves: Sequence[ModeSummary], component: int
) -> str:
    """Put names under their modes, and add the peak of the curve that stands out most, if any does."""
    names = {mode: [name for owner, name in chosen if owner == mode] for mode in modes}
    phrases = [f"{mode}: {', '.join(own)}" for mode, own in names.items() if own]
    if peaks := {curve.mode: curve.peak(component) for curve in curves}:
        mode = max(peaks, key=lambda mode: peaks[mode].lift)
        if not phrases or peaks[mode].lift > TELLING_LIFT:
            phrases.append(f"{mode} peaks at {peaks[mode].name}")
    return " · ".join(phrases)


def _brief(mode: ModeSummary, leader: Leader) -> str:
    """Return a name for a title. Of a label that is a path, the last step is enough."""
    last_step = "" if mode.is_rolled_up else leader.name.rpartition("|")[2]
    return shortened(last_step or leader.name, 36)
