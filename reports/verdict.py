"""Decides what a backtest shows, and says it in plain words."""

from dataclasses import dataclass

from ..miner.random_walk import RandomWalkComparison
from ..models.decisions.evaluation import PROMISING_P_VALUE, SKILL_P_VALUE
from ..models.statistics import overconfidence_p_value
from ..schemas.backtest import Finding, Method, Recall
from ..schemas.library import Score
from ..schemas.settings.mining import OutcomeSpec
from .library import NOISE_EXPLANATIONS, describe_history_needed

_TOLERATED_SHORTFALL = 0.03
_DOUBTFUL_SHORTFALL = 0.05  # too much to say that a promise was kept, even if it may be bad luck
_NOTABLE_ENTRY_LOSS = 0.03
_WALK_P_VALUE = 0.05
_FEWEST_TO_RULE_OUT = 50  # independent calls, to say that hits are only those of a random walk
_FEWEST_HORIZONS_TO_RULE_OUT = 500  # to say so of fewer calls: every occasion shows which way the model leaned


@dataclass(frozen=True)
class VerdictInputs:
    """What a verdict rests on."""

    outcome: OutcomeSpec
    calls: Score
    by_outcome: dict[str, Score]
    recall: dict[str, Recall]
    unproven: Score
    """The calls that were withheld as unproven. For a crossing, only those of the crossing itself."""
    walk: RandomWalkComparison
    rivals: list[Method]
    by_entry: dict[str, float]
    drifted: int
    unfamiliar: int
    """The occasions whose input was unlike anything mined."""
    horizons: float
    """How many of them the test held, end to end."""
    history_us: int
    history_needed_us: int | None
    """To prove the withheld calls. None if no length would."""

    @property
    def asked(self) -> str | None:
        return self.outcome.asked

    @property
    def leading(self) -> Score:
        """The calls that decide the finding. Those of a crossing's opposite are many and easy, and would hide it."""
        return self.by_outcome[self.asked] if self.asked else self.calls


def reach_verdict(evidence: VerdictInputs) -> tuple[Finding, str]:
    """The finding, and its words. Their first sentence serves as a headline."""
    if evidence.leading.calls:
        finding, headline = _judge_calls(evidence)
        sentences = [headline, *_describe_calls(evidence)]
    else:
        finding, sentences = _judge_silence(evidence)
    for name, own in evidence.by_outcome.items():
        if name != evidence.asked and own.calls and (evidence.asked or _falls_short(own)):
            sentences.append(f"Calls of {name} stated {own.stated:.1%}, and came true {own.hit_rate:.1%} of the time.")
    if evidence.drifted:
        sentences.append(
            f"The drift rule held back {evidence.drifted:,} more calls, at times when they had stopped coming true."
        )
    return finding, " ".join(sentences)


def _shortfall(calls: Score) -> float:
    return (calls.stated or 0) - (calls.hit_rate or 0)


def _falls_short(calls: Score) -> bool:
    return _shortfall(calls) > _TOLERATED_SHORTFALL and overconfidence_p_value(calls) < 0.025


def _judge_calls(evidence: VerdictInputs) -> tuple[Finding, str]:
    leading = evidence.leading
    calls = f"calls of {evidence.asked}" if evidence.asked else "calls"
    is_short = any(map(_falls_short, (evidence.calls, *evidence.by_outcome.values())))
    if leading.p_value > SKILL_P_VALUE:
        if is_short:
            return "failed", "It did not hold up: the series changed after it was mined. Do not act on these calls."
        return "unclear", f"There were too few independent {calls} to tell whether it works. Test on more history."
    if is_short:
        return "overconfident", "It beats the base rate, but promised more than it delivered."
    if evidence.walk.p_value > _WALK_P_VALUE:
        return "unclear", "It beats the base rate, but not clearly by more than it would on a random walk."
    works = f"It works for {calls} on this data" if evidence.asked else "It works on this data"
    if _shortfall(leading) > _DOUBTFUL_SHORTFALL:
        return "works", f"{works}, but may promise too much. There were too few independent {calls} to be sure."
    return "works", f"{works}, and kept its word."


def _describe_calls(evidence: VerdictInputs) -> list[str]:
    calls = evidence.leading
    result = f"{calls.hit_rate:.1%} of the time, against a base rate of {calls.base_rate:.1%}."
    if asked := evidence.asked:
        recall = evidence.recall[asked]
        return [
            f"Calls of {asked} stated {calls.stated:.1%}, and came true {result} There were {calls.calls:,} of them.",
            *([_describe_recall(asked, recall)] if recall.happened else []),
        ]
    share = calls.calls / calls.occasions
    sentences = [f"It called on {share:.0%} of the occasions, stated {calls.stated:.1%} and was right {result}"]
    best = max(evidence.rivals, key=lambda method: method.on_calls.rate if method.on_calls else 0)
    if best.lead and best.on_calls:
        standing = "clearly ahead of" if best.lead[0] > 0 else "behind" if best.lead[1] < 0 else "not clearly ahead of"
        sentences.append(f"That is {standing} the best simpler method, {best.label}, at {best.on_calls.rate:.1%}.")
    by_entry = evidence.by_entry
    if by_entry and by_entry["last"] - by_entry["next"] > _NOTABLE_ENTRY_LOSS:
        sentences.append(
            f"Measured from the first tick after each decision, it was right {by_entry['next']:.1%} of the time. If "
            "you can act only from that tick on, as in trading, use --entry next."
        )
    return sentences


def _describe_recall(outcome: str, recall: Recall) -> str:
    return (
        f"Its recall was {recall.rate:.0%}: it called {recall.called:,} of the {recall.happened:,} occasions on which "
        f"{outcome} followed."
    )


def _judge_silence(evidence: VerdictInputs) -> tuple[Finding, list[str]]:
    """When the calls that matter were never made."""
    asked = evidence.asked
    withheld = evidence.unproven
    silence = f"Tercet would never have called {asked}" if asked else "Tercet would have stayed silent"
    if 2 * evidence.unfamiliar > evidence.calls.occasions:
        return "failed", [
            "It did not hold up: the series changed after it was mined.",
            f"On {evidence.unfamiliar / evidence.calls.occasions:.0%} of the occasions its input was unlike anything "
            f"mined, and {silence}.",
        ]
    if asked and (happened := evidence.recall[asked].happened) in (0, evidence.calls.occasions):
        when = "always" if happened else "never"
        return "unclear", [f"The test cannot tell, since {evidence.outcome} {when} happened in it.", f"{silence}."]

    details = (
        [f"Its recall was 0%, of {evidence.recall[asked].happened:,} occasions that {asked} followed."] if asked else []
    )
    if withheld.calls:
        details.append(
            f"It withheld {withheld.calls:,} unproven calls{f' of {asked}' if asked else ''}, which would have come "
            f"true {withheld.hit_rate:.1%} of the time against a base rate of {withheld.base_rate:.1%}."
        )
    elif asked:
        details.append(f"To hear of it at a lower confidence, add to --min-confidence, as in 0.7,{asked}=0.3.")
    no_skill = [f"No skill was found, so {silence}.", "Do not act on this question.", *details]
    if withheld.p_value > PROMISING_P_VALUE:
        return "no_skill", no_skill

    walk = evidence.walk
    is_ruled_out = (
        walk.noise_kind == "bounce"
        or withheld.independent_calls >= _FEWEST_TO_RULE_OUT
        or evidence.horizons >= _FEWEST_HORIZONS_TO_RULE_OUT
    )
    if walk.p_value > _WALK_P_VALUE and is_ruled_out:
        no_skill.append(NOISE_EXPLANATIONS[walk.noise_kind])
        if walk.noise_kind == "bounce" and evidence.by_entry:
            no_skill.append(f"From that tick on, as with --entry next, {evidence.by_entry['next']:.1%} came true.")
        return "no_skill", no_skill
    return "not_proven", [
        f"Skill is not proven yet, so {silence}.",
        *details,
        describe_history_needed(evidence.history_needed_us, evidence.history_us),
    ]
