"""A fitted classifier and its results, in words."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..models.regimes.labels import canonical_label
from ..schemas.errors import list_names
from ..schemas.library.regimes import Classifier, RegimeModel

_ADVICE = {
    "warming_up": "came before a window was full (try a shorter --regime-window)",
    "gap": "had a gap in their window (try longer bars, or --regime-gaps join)",
    "missing_channel": "lacked a channel in some bar (try --regime-gaps join)",
    "unlabelled": "had no label",
}


def describe_regimes(model: RegimeModel) -> list[str]:
    when = f"every {model.every}" if model.every else "at each B close"
    joined = ", across gaps" * (model.gaps == "join")
    return [
        f"Regimes: told from the last {model.lookback} B bars, {when}{joined}.",
        *describe_classifier(model.classifier),
    ]


def describe_classifier(classifier: Classifier) -> list[str]:
    rates = zip(classifier.labels, classifier.base_rates, strict=True)
    lines = [f"Learnt from {len(classifier.examples):,} windows: {', '.join(f'{n!r} {r:.0%}' for n, r in rates)}."]
    if len(classifier.labels) == 1:
        return [*lines, "There is only one label, so every window gets it."]
    unchecked = list_names([repr(classifier.labels[index]) for index in classifier.unchecked])
    cause = (
        f"there is no second, separate example of {unchecked}" if classifier.unchecked else "each label has one window"
    )
    if not (check := classifier.check):
        return [*lines, f"The accuracy cannot be measured: {cause}. So the confidence stays near chance."]
    lines.append(
        f"Left out in turn, {check.windows:,} were labelled right {check.accuracy:.1%} of the time, at a stated "
        f"{check.stated:.1%}. The commonest label alone gets {max(classifier.base_rates):.1%}."
    )
    if classifier.unchecked:
        lines.append(f"That leaves out what cannot be measured: {cause}. Such labels get a confidence near chance.")
    for name, accuracy in check.members.items():
        vote = classifier.votes.get(name)
        lines.append(f"  {name:<13}{accuracy:>6.1%} alone, {f'weight {vote.weight:.2f}' if vote else 'not used'}")
    return lines


class ClassificationSummary:
    """What came of labelling some windows."""

    def __init__(self, learnt: Sequence[str]) -> None:
        self._learnt = set(map(canonical_label, learnt))
        self._unlearnt = set[str]()
        self.windows = self.novel = self.scored = self.right = 0
        self.stated = 0.0
        self.silent = Counter[str]()

    def add(self, records: list[dict[str, Any]], truth: list[str]) -> None:
        """`truth` has the source's own label for each, or nothing."""
        meanings = {label: canonical_label(label) for label in {*truth, *(record["label"] for record in records)}}
        self._unlearnt |= {label for label, own in meanings.items() if label and own not in self._learnt}
        self.windows += len(records)
        for record, own in zip(records, truth, strict=True):
            self.novel += record["novel"]
            if own:
                self.scored, self.stated = self.scored + 1, self.stated + record["confidence"]
                self.right += meanings[record["label"]] == meanings[own]

    def __str__(self) -> str:
        lines = [f"Labelled {self.windows:,} windows."]
        if self.scored:
            lines.append(
                f"Accuracy {self.right / self.scored:.1%} on the {self.scored:,} that came with a label, at a stated "
                f"{self.stated / self.scored:.1%}."
            )
        if self.novel:
            lines.append(
                f"Novel: {self.novel:,}. They are unlike all that were learnt from, so their confidence is near chance."
            )
        if self._unlearnt:
            lines.append(f"Labels that the model never learnt: {list_names(sorted(self._unlearnt))}.")
        if unexpected := Counter({reason: count for reason, count in self.silent.items() if reason != "warming_up"}):
            lines.append(f"Left out: {describe_skipped(unexpected)}.")
        return "\n".join(lines)


def describe_skipped(silent: Counter[str]) -> str:
    told = [f"{count:,} closes {_ADVICE[reason]}" for reason, count in silent.most_common()]
    return "; ".join(told) or "no bar closed at a time that is labelled (see --regime-every and --session-start)"
