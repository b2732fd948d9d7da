"""A library in words."""

from collections.abc import Sequence

import numpy as np

from ..models.themes.candidates import pattern_name
from ..schemas.library import CompanionModels, Fusion, Library, Score, Theme
from ..schemas.settings.layout import LAYER_NAMES
from ..schemas.spans import HOUR_US
from ..schemas.times import iso


def describe_question(library: Library) -> str:
    question, layers = library.question, library.layout.layers
    return f"{question.outcome}, {question.horizon} x {layers.step} ahead, from layers {layers}"


def describe_score(score: Score) -> str:
    if score.hit_interval is None:
        return f"no calls on {score.occasions:,} occasions"
    low, high = score.hit_interval
    return (
        f"{score.calls:,} calls on {score.occasions:,} occasions, stated {score.stated:.1%}, "
        f"came true {score.hit_rate:.1%} ({low:.1%} to {high:.1%}), base rate {score.base_rate:.1%}"
    )


def describe_policy(library: Library) -> list[str]:
    """What the library will and will not say, and why."""
    policy, checked = library.policy, library.validation.check
    calls = [
        f"{outcome} at {threshold:.0%} or more"
        for outcome, threshold, proven in zip(
            library.question.outcome.classes, policy.thresholds, policy.proven, strict=True
        )
        if proven
    ]
    if not calls:
        cause = "Its calls did not clearly beat the base rate" if checked.calls else "It was never confident enough"
        return [f"No proven skill, so this library always abstains. {cause} in the check."]
    lines = [f"It calls {', '.join(calls)}."]
    for outcome, trust in zip(library.question.outcome.classes, policy.trust, strict=True):
        if trust < 1:
            lines.append(f"Calls of {outcome} fell short in the check, so their evidence counts at {trust:.0%}.")
    if policy.muted:
        lines.append(f"It abstains on {len(policy.muted):,} series where its calls failed: {few(policy.muted)}.")
    if not policy.serves_unseen:
        checked_series = sorted(library.series.keys() - policy.unchecked)
        lines.append(f"It serves only the series that were mined and checked: {few(checked_series) or 'none'}.")
    return lines


def summarise(library: Library) -> list[str]:
    model, validation = library.model, library.validation
    a, b, c = (len(layer.shapes) for layer in model.layers)
    refused = f" Named but not borne out: {few(validation.refused_themes)}." if validation.refused_themes else ""
    also = ", ".join(kind for kind, companion in library.companions if companion)
    return [
        f"Library   {library.id}, {'weighted' if isinstance(model.rule, Fusion) else 'unanimous'} rule",
        f"Question  {describe_question(library)}",
        f"History   {len(library.series):,} series, {iso(library.mined_from_us)} to {iso(library.mined_until_us)}",
        f"Patterns  {a} in A, {b} in B, {c} in C",
        f"Themes    {len(model.themes):,} of {validation.candidates:,} candidates.{refused}",
        f"Check     from {iso(validation.check_from_us)}: {describe_score(validation.check)}",
        *([f"Unseen    {describe_score(validation.unseen_series)}"] if validation.unseen_series else []),
        *([f"Also      {also}"] if also else []),
        *describe_policy(library),
    ]


def sparkline(values: np.ndarray) -> str:
    """Normalised values as text. A nearly flat window stays flat."""
    heights = (values - values.min()) / max(np.ptp(values), 1)
    return "".join("▁▂▃▄▅▆▇█"[round(7 * height)] for height in heights.tolist())


def describe_theme(theme: Theme, library: Library) -> str:
    return (
        f"{theme.name}: {library.question.outcome.classes[theme.outcome]} after {theme.rate:.0%} of "
        f"{theme.occurrences:,}, and {theme.held_out_hits:,} of {theme.held_out_occurrences:,} that did not choose it"
    )


def detail(library: Library) -> list[str]:
    """The summary, then every pattern and theme."""
    model, lines = library.model, summarise(library)
    for name, layer, episodes, voters in zip(
        LAYER_NAMES, model.layers, model.episodes.windows, model.episodes.neighbours, strict=False
    ):
        lines += ["", f"Layer {name}: the {voters} episodes nearest over its last {episodes.shape[1]} points vote"]
        for index, (shape, origin, share) in enumerate(zip(layer.shapes, layer.origins, layer.shares, strict=True)):
            lines.append(f"  {pattern_name(name, index):4} {sparkline(shape[:, 0])} {share:5.0%}  {origin}")
    if model.context.cycles_us:
        lines += ["", "Cycles, in hours: " + ", ".join(f"{period / HOUR_US:.4g}" for period in model.context.cycles_us)]
    if model.themes:
        lines += ["", "Themes", *(f"  {describe_theme(theme, library)}" for theme in model.themes)]
    return lines + _describe_companions(library.companions)


def _describe_companions(models: CompanionModels) -> list[str]:
    lines = []
    if models.forecasts:
        from .forecasts.describing import describe_forecasts

        lines += ["", *describe_forecasts(models.forecasts)]
    if models.regimes:
        from .regimes import describe_regimes

        lines += ["", *describe_regimes(models.regimes)]
    if models.scenes:
        from .scenes import describe_scenes

        lines += ["", *describe_scenes(models.scenes)]
    return lines


def few(names: Sequence[str]) -> str:
    return ", ".join(name if name.isprintable() else repr(name) for name in names[:5]) + (
        f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    )
