"""A fitted classifier and its results, in words."""

from collections import Counter
from typing import Any

from ...schemas.library.regimes import Classifier, RegimeModel

_ADVICE = {
    "warming_up": "came before a window was full (try a shorter --regime-window)",
    "gap": "had a gap in their window (try longer bars, or --regime-gaps join)",
    "missing_channel": "lacked a channel in some bar (try --regime-gaps join)",
    "unlabelled": "had no label",
}


def describe_regimes(model: RegimeModel) -> list[str]:
    when = f"every {model.every}" if model.every else "at each B close"
    return [f"Regimes: told from the last {model.trail} B bars, {when}.", *describe_classifier(model.classifier)]


def describe_classifier(classifier: Classifier) -> list[str]:
    rates = zip(classifier.labels, classifier.base_rates, strict=True)
    lines = [f"Learnt from {len(classifier.examples):,} windows: {', '.join(f'{n!r} {r:.0%}' for n, r in rates)}."]
    if not (check := classifier.check):
        return [*lines, "There is only one label, so every window gets it."]
    lines.append(
        f"Left out in turn, {check.windows:,} were labelled right {check.accuracy:.1%} of the time, at a stated "
        f"{check.stated:.1%}. The commonest label alone gets {max(classifier.base_rates):.1%}."
    )
    for name, accuracy in check.members.items():
        vote = classifier.votes.get(name)
        lines.append(f"  {name:<13}{accuracy:>6.1%} alone, {f'weight {vote.weight:.2f}' if vote else 'not used'}")
    return lines


def describe_classified(records: list[dict[str, Any]], truth: list[str], silent: Counter[str]) -> list[str]:
    lines = [f"Labelled {len(records):,} windows."]
    if scored := [(r["label"] == own, r["confidence"]) for r, own in zip(records, truth, strict=True) if own]:
        right, stated = (sum(column) / len(scored) for column in zip(*scored, strict=True))
        lines.append(f"Accuracy {right:.1%} on the {len(scored):,} that came with a label, at a stated {stated:.1%}.")
    if unexpected := Counter({reason: count for reason, count in silent.items() if reason != "warming_up"}):
        lines.append(f"Left out: {why_silent(unexpected)}.")
    return lines


def why_silent(silent: Counter[str]) -> str:
    told = [f"{count:,} closes {_ADVICE[reason]}" for reason, count in silent.most_common()]
    return "; ".join(told) or "no bar closed at a time that is labelled (see --regime-every and --session-start)"
