"""Rare labels: accuracy is held out by incident, and a label that cannot be validated gets a low confidence."""

import numpy as np
import polars as pl
import pytest
import synthetic

from tercet.miner import classify_regimes, fit_regime_model
from tercet.reports.regimes import describe_classifier
from tercet.schemas.library.regimes import RegimeFile

QUICK = {"regime_window": 8, "regime_samples": 300, "regime_members": "entropy"}
NOISE = np.random.default_rng(5).standard_normal(1500)


def fit_with_incidents(*incidents):
    """Fits a model to noise with incidents. Each is a label, its first bar, its length, and its lift in value."""
    values = NOISE.copy()
    labels = np.full(len(values), "normal")
    for label, first, length, lift in incidents:
        values[first : first + length] += lift
        labels[first : first + length] = label
    return fit_regime_model(synthetic.frame(values, label=labels), **QUICK)


def classify(model, values):
    return pl.DataFrame(classify_regimes(synthetic.frame(values), model))


@pytest.mark.parametrize("length", [30, 200, 650])
def test_one_incident_gives_no_accuracy_and_no_confidence(length):
    model = fit_with_incidents(("fault", 500, length, 9))
    assert model.classifier.check is None
    summary = "".join(describe_classifier(model.classifier))
    assert "cannot be measured: there is no second, separate example of 'fault'" in summary
    again = classify(model, NOISE[:60] + 9)
    assert (again["label"] == "fault").mean() > 0.9
    assert again["confidence"].max() < 0.6


def test_a_label_that_only_one_series_has_is_one_incident():
    ticks = [synthetic.frame(NOISE[:300] + lift, name, label=np.full(300, name)) for name, lift in (("a", 0), ("b", 9))]
    assert fit_regime_model(pl.concat(ticks), **QUICK).classifier.check is None


def test_labels_that_several_series_keep_throughout_are_validated():
    ticks = [
        synthetic.frame(NOISE[200 * row :][:200] + 9 * (row % 2), f"s{row}", label=np.full(200, "ab"[row % 2]))
        for row in range(4)
    ]
    assert fit_regime_model(pl.concat(ticks), **QUICK).classifier.check.accuracy > 0.95


def test_a_label_with_one_incident_is_named_and_the_others_keep_their_confidence():
    model = fit_with_incidents(("flood", 600, 400, -9), *(("fault", first, 50, 9) for first in (100, 350, 1100, 1350)))
    model = RegimeFile.from_bytes(model.to_bytes())
    assert model.format_version == 2
    assert "separate example of 'flood'" in "".join(describe_classifier(model.classifier))
    assert classify(model, NOISE[:60] - 9)["confidence"].max() < 0.45
    assert classify(model, NOISE[:60] + 9)["confidence"].median() > 0.8


@pytest.mark.parametrize("lifts", [(9, 9, 9), (9, 80, 30)])
def test_an_unfamiliar_window_is_not_confidently_normal(lifts):
    model = fit_with_incidents(
        *(("fault", first, 40, lift) for first, lift in zip((200, 700, 1200), lifts, strict=True))
    )
    assert classify(model, NOISE[::-1][:200])["novel"].mean() < 0.05
    for values in NOISE[:60] - 40, np.zeros(60):
        found = classify(model, values)
        assert found["novel"].all()
        assert found["confidence"].max() < 0.56
