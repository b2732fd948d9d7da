import pytest
import synthetic

from tercet.miner import mine


@pytest.mark.soak
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("options", [{}, {"rule": "unanimous"}, {"min_confidence": 0.51}], ids=str)
def test_at_most_5_of_100_random_walks_yield_a_library_that_can_call(options):
    speaking = 0
    for seed in range(100):
        kind, ticks = ("gaussian", "heavy_tailed", "clustered")[seed % 3], (600, 2000, 6000, 12_000)[seed % 4]
        library = mine(synthetic.walk(ticks, seed, kind=kind), layers=synthetic.LAYERS, horizon=1 + seed % 5, **options)
        speaking += any(library.policy.proven)
    print(f"{speaking} of 100 random walks can call with {options}")
    assert speaking <= 5
