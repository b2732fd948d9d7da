"""Libraries that several test files share, and ways to run them."""

from functools import cache

import synthetic

from tercet.cli.main import main
from tercet.miner import mine
from tercet.miner.runner import replay_sources
from tercet.schemas.library import Library
from tercet.schemas.settings import Options

LATER = synthetic.START.replace(year=2021)
QUESTIONS = {
    "soon": {"horizon": 1},
    "later": {"horizon": 5},
    "size": {"outcome": "bands:-3%,3%", "horizon": 2},
    "high": {"outcome": "rises_above:108", "horizon": 3},
    "low": {"outcome": "below:92", "horizon": 3},
}

WARNING = {"layers": synthetic.LAYERS, "outcome": "rises_above:p90", "horizon": 2, "episodes": 256}


@cache
def wave_library(**options):
    """A library of `synthetic.wave`, mined once for each set of options."""
    return mine(synthetic.wave(), layers=synthetic.LAYERS, **options)


@cache
def warning_library():
    """A library that warns of the peaks of `synthetic.wave`."""
    return mine(synthetic.wave(), **WARNING)


@cache
def question_libraries():
    """The libraries of five questions on `synthetic.wave`, mined together."""
    return mine(synthetic.wave(), layers=synthetic.LAYERS, questions=QUESTIONS)


def variant_of(library, **changes):
    """A library with some fields changed, and so another id."""
    return Library(**{name: getattr(library, name) for name in Library.model_fields} | changes)


def without_recalibration(library):
    """The same library, but with confidences that do not depend on which of a series' earlier closes it has seen."""
    fields = {name: getattr(library, name) for name in type(library).model_fields}
    return type(library)(**fields | {"policy": library.policy.model_copy(update={"recalibrates": False})})


def later(frame):
    """The same ticks, after any mined period."""
    return frame.with_columns(frame["time"] + (LATER - synthetic.START))


def records(source, library, abstentions=True, **options):
    """The decision records of a replay."""
    batches = replay_sources([source], library, Options(options), abstentions=abstentions)
    return [record for batch in batches for record in batch["decisions"].records]


def calls(decisions):
    """The records that are not abstentions."""
    return [record for record in decisions if record["kind"] != "abstain"]


def run(capsys, *words):
    """A command's status, standard output and standard error."""
    status = main([str(word) for word in words])
    return status, *capsys.readouterr()
