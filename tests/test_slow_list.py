"""The list of slow tests has none that has been renamed or removed."""

import tomllib
from pathlib import Path

TESTS = Path(__file__).parent


def test_every_slow_test_exists():
    for file, names in tomllib.loads((TESTS / "slow.toml").read_text()).items():
        source = (TESTS / file).read_text()
        assert [name for name in names if f"def {name.partition('[')[0]}(" not in source] == []
