"""A new task needs one folder and one row: examples/highs, added to the table as docs/architecture.md says."""

import json
import re
import subprocess
import sys
from pathlib import Path
from textwrap import indent

import numpy as np
import pytest
import synthetic
from streams.rig import App, tercet

from tercet.schemas.time import END_OF_DATA_US, iso, to_us

ROOT = Path(__file__).parents[2]
MINED = synthetic.wave(3000, name="a")
LATER = synthetic.frame(MINED["value"].max() + np.array([-1, 1, 1.2, 0, 3, 2]), "a", synthetic.START.replace(month=12))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A folder with a library that has the task. Python processes that start meanwhile have its row in the table."""
    folder = tmp_path_factory.mktemp("highs")
    row = re.search(r'^"highs": TaskSpec\(.*?^\),', (ROOT / "docs/architecture.md").read_text(), re.M | re.S)[0]
    (folder / "sitecustomize.py").write_text(
        "import tercet.models\n"
        "from tercet.schemas.tasks import OPTIONAL_TASKS, TASKS, TaskSpec\n"
        f"tercet.models.__path__.append({str(ROOT / 'examples')!r})\n"
        f"OPTIONAL_TASKS.update({{\n{indent(row, '    ')}\n}})\n"
        "TASKS.update(OPTIONAL_TASKS, decisions=TASKS.pop('decisions'))\n"
    )
    MINED.write_csv(folder / "mined.csv")
    LATER.write_csv(folder / "later.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder))
        patch.chdir(folder)
        run("mine", "mined.csv", "--layers", "4m,1m,1m", "--highs", "--high-margin", 0.5, "--out", "library")
        yield folder


def run(*words):
    done = tercet(*words)
    assert done.returncode == 0, done.stderr
    return done.stdout


def replayed():
    return [json.loads(line) for line in run("replay", "later.csv", "--library", "library", "--highs").splitlines()]


def test_it_is_mined_with_its_own_flags_and_replayed(folder):
    assert [record["value"] for record in replayed()] == pytest.approx(LATER["value"][[1, 4]].to_list())


def test_a_worker_writes_it_to_its_own_topic(folder, broker, tmp_path):
    ticks = [(b"a", {"time": iso(to_us(time)), "value": value}) for time, value in LATER["time", "value"].rows()]
    with App(broker.address, tmp_path) as app:
        cluster = ("--broker", broker.address, "--app", app.kafka.app)
        run("library", "publish", "library", *cluster)
        worker = app.worker("--highs")
        app.send([*ticks, (b"a", {"time": iso(END_OF_DATA_US), "heartbeat": True})])
        app.catch_up()
        written = run("tail", "highs", "--exit", *cluster)
        assert [json.loads(line) for line in written.splitlines()] == replayed()
        worker.wait_for(lambda: worker.metric("tercet_companion_records_total", topic="highs") == 2)


def test_it_is_in_the_reference(folder):
    subprocess.run([sys.executable, ROOT / "docs/generate.py", "reference"], check=True)
    assert "{app}.highs" in (folder / "reference/asyncapi.yaml").read_text()
    assert "--high-margin" in (folder / "reference/settings.md").read_text()
    assert "HighsModel" in (folder / "reference/library.schema.json").read_text()
