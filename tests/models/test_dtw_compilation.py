"""Vector code on older CPUs, and in the kernel cache. Both are fixed at start-up, so these run child processes."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from llvmlite.binding import get_host_cpu_features

SCRIPT = """
import pickle, sys
import numpy as np
from numba.core import event
from tercet.models.dtw import Candidates, distances
from tercet.models.dtw.kmeans import cluster

random = np.random.default_rng(0)
values, lengths = random.standard_normal((100, 9, 3)), random.integers(7, 10, 100)
with event.install_recorder("numba:compile") as compilations:
    # One channel has a form of its own without AVX-512. Each length ends its last tile in another place.
    long = random.standard_normal((100, 21))
    matrices = [distances(values[:3], values, 2)] + [
        Candidates(long, length + 2 * (lengths - 8)).squared(long[:3, :length], 2) for length in range(3, 20)
    ]
    found = np.array(matrices), cluster(values, lengths, 1, 2, seed=0).centres
pickle.dump((*found, len(compilations.buffer)), sys.stdout.buffer)
"""


def run_child(**environment):
    child = subprocess.run([sys.executable, "-c", SCRIPT], env=os.environ | environment, stdout=subprocess.PIPE)
    child.check_returncode()
    return pickle.loads(child.stdout)


@pytest.fixture(scope="module")
def on_this_cpu():
    return run_child()


@pytest.mark.usefixtures("on_this_cpu")
def test_a_second_process_compiles_nothing():
    assert run_child()[-1] == 0


@pytest.mark.parametrize("cpu", ["generic", "haswell"])
def test_older_cpus_agree(cpu, on_this_cpu):
    if cpu == "haswell" and not get_host_cpu_features().get("avx2"):
        pytest.skip("this machine cannot run AVX2")
    matrix, centres, _ = run_child(NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES="")
    # Vector width changes no bit. Only a processor that cannot fuse a multiply with an add rounds otherwise.
    np.testing.assert_allclose(matrix, on_this_cpu[0], rtol=1e-5 if cpu == "generic" else 0)
    np.testing.assert_allclose(centres, on_this_cpu[1], atol=1e-4)
