"""The verdict of a backtest: which finding its scores support, and a few sentences that say so."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..models.decisions.evaluation import PROMISING_P_VALUE, SKILL_P_VALUE
from ..models.statistics import overconfidence_p_value
from ..schemas.backtest import Finding, Method, Recall
from ..schemas.episodes import WarningFindings
from ..schemas.library import Score
from ..schemas.library.decisions import NoiseKind
from ..schemas.settings.mining import OutcomeSpec
from .library import NOISE_EXPLANATIONS, describe_history_needed
from .warnings import describe_episodes

# A shortfall is the stated confidence less the hit rate.
_TOLERATED_SHORTFALL = 0.03
_DOUBTFUL_SHORTFALL = 0.05  # too large to call the confidence calibrated, even if it may be bad luck
_OVERCONFIDENCE_P_VALUE = 0.025
_NOTABLE_ENTRY_LOSS = 0.03
_RANDOM_WALK_P_VALUE = 0.05

# To say that hits are only those of a random walk, a test needs this many independent calls or else horizons. Horizons
# serve too, since every close shows which way the model leaned, whether or not it called.
_MIN_CALLS_TO_RULE_OUT = 50
_MIN_HORIZONS_TO_RULE_OUT = 500

_SERIES_CHANGED = "It did not hold up: the series changed after it was mined."


@dataclass(frozen=True)
class VerdictInputs:
    """The scores and counts of a backtest that its verdict depends on."""

    outcome: OutcomeSpec
    calls: Score
    by_outcome: dict[str, Score]
    recall: dict[str, Recall]
    unproven: Score
    """The calls that were withheld as unproven. For a crossing, only those of the crossing itself."""
    random_walk_p_value: float
    """The chance of doing as well on a random walk."""
    noise_kind: NoiseKind
    """What explains the hits, if skill does not."""
    baselines: list[Method]
    by_entry: dict[str, float]
    """The hit rate from the `last` tick before a decision and from the `next` one after it, if they can differ."""
    drifted: int
    """How many calls the drift rule withheld."""
    unfamiliar: int
    """How many closes had input unlike anything mined."""
    horizons: float
    """The length of the test, in horizons."""
    history_us: int
    history_needed_us: int | None
    """How much history would prove the withheld calls. None if no length would."""

    @property
    def asked(self) -> str | None:
        """The crossing that the question asks about, if it is a crossing."""
        return self.outcome.asked

    @property
    def primary(self) -> Score:
        """The calls that decide the finding. Those of a crossing's opposite are many and easy, and would hide it."""
        return self.by_outcome[self.asked] if self.asked else self.calls

    @property
    def primary_name(self) -> str:
        """What a sentence calls those."""
        if self.outcome.is_warning:
            return "warnings"
        return f"calls of {self.asked}" if self.asked else "calls"


def reach_verdict(inputs: VerdictInputs, warnings: WarningFindings | None = None) -> tuple[Finding, str]:
    """Returns the finding, and the text that explains it. The first sentence serves as a headline."""
    episodes = list(describe_episodes(warnings)) if warnings else []
    if inputs.primary.calls:
        finding, headline = _finding_with_calls(inputs)
        sentences = [headline, *episodes, *_describe_calls(inputs)]
    else:
        finding, sentences = _finding_without_calls(inputs)
        sentences += episodes
    for outcome, score in inputs.by_outcome.items():
        if outcome != inputs.asked and score.calls and (inputs.asked or _is_overconfident(score)):
            sentences.append(
                f"Calls of {outcome} stated {score.stated:.1%}, and came true {score.hit_rate:.1%} of the time."
            )
    if inputs.drifted:
        sentences.append(
            f"The drift rule held back {inputs.drifted:,} more calls, at times when they had stopped coming true."
        )
    return finding, " ".join(sentences)


def _finding_with_calls(inputs: VerdictInputs) -> tuple[Finding, str]:
    calls = inputs.primary_name
    is_overconfident = any(map(_is_overconfident, (inputs.calls, *inputs.by_outcome.values())))
    if inputs.primary.p_value > SKILL_P_VALUE:
        if is_overconfident:
            return "failed", f"{_SERIES_CHANGED} Do not act on these calls."
        return "unclear", f"There were too few independent {calls} to tell whether it works. Test on more history."
    if is_overconfident:
        return "overconfident", "It beats the base rate, but promised more than it delivered."
    if inputs.random_walk_p_value > _RANDOM_WALK_P_VALUE:
        return "unclear", "It beats the base rate, but not clearly by more than it would on a random walk."
    works = f"It works for {calls} on this data" if inputs.asked else "It works on this data"
    if _shortfall(inputs.primary) > _DOUBTFUL_SHORTFALL:
        return "works", f"{works}, but may promise too much. There were too few independent {calls} to be sure."
    return "works", f"{works}, and kept its word."


def _shortfall(score: Score) -> float:
    return (score.stated or 0) - (score.hit_rate or 0)


def _is_overconfident(score: Score) -> bool:
    return _shortfall(score) > _TOLERATED_SHORTFALL and overconfidence_p_value(score) < _OVERCONFIDENCE_P_VALUE


def _describe_calls(inputs: VerdictInputs) -> Iterator[str]:
    score = inputs.primary
    result = f"{score.hit_rate:.1%} of the time, against a base rate of {score.base_rate:.1%}."
    if asked := inputs.asked:
        calls = inputs.primary_name.capitalize()
        yield f"{calls} stated {score.stated:.1%}, and came true {result} There were {score.calls:,} of them."
        recall = inputs.recall[asked]
        if recall.happened and not inputs.outcome.is_warning:  # warnings are counted in episodes
            yield (
                f"Its recall was {recall.rate:.0%}: it called {recall.called:,} of the {recall.happened:,} closes "
                f"on which {asked} followed."
            )
        return

    coverage = score.calls / score.occasions
    yield f"It called on {coverage:.0%} of the closes, stated {score.stated:.1%} and was right {result}"
    best = max(inputs.baselines, key=lambda method: method.on_calls.rate if method.on_calls else 0)
    if best.lead and best.on_calls:
        lead = _describe_lead(*best.lead)
        yield f"That is {lead} the best simpler method, {best.label}, at {best.on_calls.rate:.1%}."
    by_entry = inputs.by_entry
    if by_entry and by_entry["last"] - by_entry["next"] > _NOTABLE_ENTRY_LOSS:
        yield (
            f"Measured from the first tick after each decision, it was right {by_entry['next']:.1%} of the time. If "
            "you can act only from that tick on, as in trading, use --entry next."
        )


def _describe_lead(low: float, high: float) -> str:
    """Words for the confidence interval of Tercet's lead over a baseline."""
    if low > 0:
        return "clearly ahead of"
    if high < 0:
        return "behind"
    return "not clearly ahead of"


def _finding_without_calls(inputs: VerdictInputs) -> tuple[Finding, list[str]]:
    """The finding of a backtest that made none of the primary calls."""
    asked = inputs.asked
    closes = inputs.calls.occasions
    no_calls = f"Tercet would never have called {asked}" if asked else "Tercet would have stayed silent"
    if inputs.outcome.is_warning:
        no_calls = "Tercet would never have warned"
    if 2 * inputs.unfamiliar > closes:
        cause = f"On {inputs.unfamiliar / closes:.0%} of the closes its input was unlike anything mined"
        return "failed", [_SERIES_CHANGED, f"{cause}, and {no_calls}."]
    if asked and inputs.recall[asked].happened in (0, closes):
        when = "always" if inputs.recall[asked].happened else "never"
        return "unclear", [f"The test cannot tell, since {inputs.outcome} {when} happened in it.", f"{no_calls}."]

    details = list(_describe_withheld_calls(inputs))
    no_skill = [f"No skill was found, so {no_calls}.", "Do not act on this question.", *details]
    if inputs.unproven.p_value > PROMISING_P_VALUE:
        return "no_skill", no_skill
    if _is_explained_by_noise(inputs):
        no_skill.append(NOISE_EXPLANATIONS[inputs.noise_kind])
        if inputs.noise_kind == "bounce" and inputs.by_entry:
            no_skill.append(f"From that tick on, as with --entry next, {inputs.by_entry['next']:.1%} came true.")
        return "no_skill", no_skill
    history_needed = describe_history_needed(inputs.history_needed_us, inputs.history_us)
    return "not_proven", [f"Skill is not proven yet, so {no_calls}.", *details, history_needed]


def _describe_withheld_calls(inputs: VerdictInputs) -> Iterator[str]:
    asked = inputs.asked
    unproven = inputs.unproven
    if asked and not inputs.outcome.is_warning:
        yield f"Its recall was 0%, of {inputs.recall[asked].happened:,} closes that {asked} followed."
    if unproven.calls:
        calls = inputs.primary_name
        yield (
            f"It withheld {unproven.calls:,} unproven {calls}, which would have come true {unproven.hit_rate:.1%} of "
            f"the time against a base rate of {unproven.base_rate:.1%}."
        )
    elif inputs.outcome.is_warning:
        yield "To hear of it at a lower confidence, accept more --false-alarms."
    elif asked:
        yield f"To hear of it at a lower confidence, add to --min-confidence, as in 0.7,{asked}=0.3."


def _is_explained_by_noise(inputs: VerdictInputs) -> bool:
    """Whether a random walk would do as well, in a test that was long enough to show otherwise."""
    is_conclusive = (
        inputs.noise_kind == "bounce"
        or inputs.unproven.independent_calls >= _MIN_CALLS_TO_RULE_OUT
        or inputs.horizons >= _MIN_HORIZONS_TO_RULE_OUT
    )
    return inputs.random_walk_p_value > _RANDOM_WALK_P_VALUE and is_conclusive
