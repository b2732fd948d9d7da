"""Text summaries of a regime classifier, and of its results on a file."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..models.regimes.labels import canonical_label
from ..models.regimes.windows import describe_skipped
from ..schemas.errors import list_names
from ..schemas.library.regimes import Classifier, RegimeModel


def describe_regimes(model: RegimeModel) -> list[str]:
    """Returns the lines about regimes in `tercet library show`."""
    when = f"every {model.every}" if model.every else "at each B close"
    gaps = ", across gaps" if model.gaps == "join" else ""
    heading = f"Regimes: classified from the last {model.lookback} B bars, {when}{gaps}."
    return [heading, *describe_classifier(model.classifier)]


def describe_classifier(classifier: Classifier) -> list[str]:
    """Returns lines on a classifier's labels, its cross-validated accuracy and its members."""
    base_rates = zip(classifier.labels, classifier.base_rates, strict=True)
    shares = ", ".join(f"{label!r} {rate:.0%}" for label, rate in base_rates)
    lines = [f"Learnt from {len(classifier.examples):,} windows: {shares}."]
    if len(classifier.labels) == 1:
        return [*lines, "There is only one label, so every window gets it."]

    if classifier.unchecked:
        unvalidated = list_names([repr(classifier.labels[index]) for index in classifier.unchecked])
        cause = f"there is no second, separate example of {unvalidated}"
    else:
        cause = "each label has one window"
    validation = classifier.check
    if not validation:
        return [*lines, f"The accuracy cannot be measured: {cause}. So the confidence stays near chance."]

    lines.append(
        f"Left out in turn, {validation.windows:,} were labelled right {validation.accuracy:.1%} of the time, at a "
        f"stated {validation.stated:.1%}. The commonest label alone gets {max(classifier.base_rates):.1%}."
    )
    if classifier.unchecked:
        lines.append(f"That leaves out what cannot be measured: {cause}. Such labels get a confidence near chance.")
    for name, accuracy in validation.members.items():
        vote = classifier.votes.get(name)
        weight = f"weight {vote.weight:.2f}" if vote else "not used"
        lines.append(f"  {name:<13}{accuracy:>6.1%} alone, {weight}")
    return lines


class ClassificationSummary:
    """Running totals of a classifier's records, scored against the true labels where there are any.

    >>> summary = ClassificationSummary(["calm", "wild"])
    >>> summary.add([{"label": "calm", "confidence": 0.9, "novel": False}] * 2, ["calm", "wild"])
    >>> print(summary)
    Labelled 2 windows.
    Accuracy 50.0% on the 2 that came with a label, at a stated 90.0%.
    """

    def __init__(self, trained_labels: Sequence[str]) -> None:
        self.windows = 0
        self.novel = 0
        self.scored = 0
        self.correct = 0
        self.confidence_sum = 0.0
        self.skipped = Counter[str]()
        self._trained_labels = set(map(canonical_label, trained_labels))
        self._unseen_labels: set[str] = set()

    def add(self, records: list[dict[str, Any]], true_labels: list[str]) -> None:
        """Counts a batch of records. A true label is "" where the source gives none."""
        canonical = {
            label: canonical_label(label) for label in {*true_labels, *(record["label"] for record in records)}
        }
        self._unseen_labels |= {label for label, key in canonical.items() if label and key not in self._trained_labels}
        self.windows += len(records)
        for record, true_label in zip(records, true_labels, strict=True):
            self.novel += record["novel"]
            if true_label:
                self.scored += 1
                self.correct += canonical[record["label"]] == canonical[true_label]
                self.confidence_sum += record["confidence"]

    def __str__(self) -> str:
        lines = [f"Labelled {self.windows:,} windows."]
        if self.scored:
            lines.append(
                f"Accuracy {self.correct / self.scored:.1%} on the {self.scored:,} that came with a label, at a stated "
                f"{self.confidence_sum / self.scored:.1%}."
            )
        if self.novel:
            lines.append(
                f"Novel: {self.novel:,}. They are unlike all that were learnt from, so their confidence is near chance."
            )
        if self._unseen_labels:
            lines.append(f"Labels that the model never learnt: {list_names(sorted(self._unseen_labels))}.")
        if unexpected := Counter({reason: count for reason, count in self.skipped.items() if reason != "warming_up"}):
            lines.append(f"Left out: {describe_skipped(unexpected)}.")
        return "\n".join(lines)
