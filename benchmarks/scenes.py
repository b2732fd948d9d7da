"""Scenes on planted events beside synchronous segmentation, and their speed beside a pipeline of other libraries.

Needs the `bench` group. Given a folder of series, it also counts the scenes of the real ones.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import ruptures
from dtaidistance import dtw
from one_core import timed
from scipy.ndimage import maximum_filter1d
from scipy.signal import lfilter
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from tercet.miner.history import read_history
from tercet.miner.scenes import find_scenes
from tercet.models.history import lookbacks_of
from tercet.models.parallel import serial_map
from tercet.models.scenes import SceneTask
from tercet.models.scenes.baseline import SeriesBars, fit_tracks
from tercet.models.scenes.features import fit_standardisation, scene_features
from tercet.models.scenes.fit import search_scenes
from tercet.models.scenes.patterns import find_centres, nearest_centres
from tercet.models.task import KeyedState
from tercet.reports.scenes import beats_chance
from tercet.schemas.library.scenes import SceneModel
from tercet.schemas.settings import Columns, Extras, Layout, Scenes

sys.path.append(str(Path(__file__).parent.parent / "tests" / "scenes"))
from planted_scenes import GROUNDS, OPTIONS, SHAPES, Planted, overlap, plant, score, spans_of

TARGET_IOU = 0.85
TARGET_RAND = 0.9
TARGET_SPEED = 2
SEEDS = range(100, 120)
REACH = 12
THRESHOLD = 2.0
PATTERNS = 3
NAMES = ("value", "b", "c")
LAYOUT = Layout(layers="1h,1h,1h", channels="b,c", trail=219)
SETTINGS = Scenes(patterns=PATTERNS, scene_troughs="c", scene_threshold=THRESHOLD, scene_baseline="fixed")


def synchronous(planted: Planted) -> float:
    """The mean best IoU of the optimal cut of all channels at once, which is told how many events there are."""
    cuts = ruptures.KernelCPD("linear").fit(planted.values).predict(n_bkps=2 * len(planted.kinds))
    pieces = np.column_stack([[0, *cuts[:-1]], np.array(cuts) - 1])
    return overlap(planted.spans[:, None], pieces[None, :, None]).mean(axis=2).max(axis=1).mean()


def accuracy(planted: Planted, **options: object) -> tuple[float, float, float]:
    records = find_scenes(planted.frame(), patterns=PATTERNS, **OPTIONS, **options).records
    return len(records), *score(planted, spans_of(records), [record["pattern"] for record in records])


def compare_accuracy() -> bool:
    cases = {shape: {"shape": shape} for shape in SHAPES}
    cases |= {"triangle, rare": {"apart": (200, 600)}, "triangle, noise 0.15": {"noise": 0.15}}
    cases |= {"triangle, noise 0.3": {"noise": 0.3}}
    cases |= {f"triangle, on {name}": {"ground": name} for name in GROUNDS}
    print("| events | found | IoU | Rand | worst Rand | Rand, threshold 2 | IoU, windows | IoU, synchronous |")
    met = True
    for name, case in cases.items():
        sets = [plant(seed, **case) for seed in SEEDS]
        own, fixed, windows = (
            np.array([accuracy(planted, **options) for planted in sets])
            for options in ({}, {"scene_threshold": 2}, {"scene_segments": "window", "scene_threshold": 3})
        )
        found, iou, rand = own.mean(axis=0)
        baseline = np.mean([synchronous(planted) for planted in sets[: 1 if "apart" in case else 3]])
        cells = (iou, rand, own[:, 2].min(), fixed[:, 2].mean(), windows[:, 1].mean(), baseline)
        print(f"| {name} | {found:.1f} | {' | '.join(f'{cell:.2f}' for cell in cells)} |", flush=True)
        met &= "noise" in case or "ground" in case or (iou >= TARGET_IOU and rand >= TARGET_RAND)
    return met


def peer_segments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    smooth = np.convolve(np.append([values[0]] * 2, values), np.ones(3) / 3, "valid")
    centred = smooth - np.median(smooth)
    heights = centred / (1.4826 * np.median(np.abs(centred)))
    peaks = np.flatnonzero((heights > THRESHOLD) & (heights == maximum_filter1d(heights, 2 * REACH + 1)))
    peaks = peaks[(peaks >= REACH) & (peaks < len(values) - REACH)]
    reaches = []
    for way in (-1, 1):
        low = heights[peaks[:, None] + way * np.arange(1, REACH + 1)] <= 0.1 * heights[peaks, None]
        reaches.append(peaks + way * np.where(low.any(axis=1), low.argmax(axis=1) + 1, REACH))
    return heights, np.column_stack([reaches[0], peaks, reaches[1]])


def peer_distance(one: np.ndarray, other: np.ndarray) -> float:
    one, other = ((part - part.mean()) / part.std() for part in (one, other))
    times = np.linspace(0, 1, max(len(one), len(other)))
    rho = np.corrcoef([np.interp(times, np.linspace(0, 1, len(part)), part) for part in (one, other)])[0, 1]
    return dtw.distance_fast(one, other if rho >= 0 else -other, use_pruning=False) / (1 + abs(rho))


def peer(planted: Planted) -> np.ndarray:
    """Each scene's pattern, by numpy, scipy, dtaidistance and scikit-learn. It too spares a lone candidate its DTW."""
    heights, segments = zip(*map(peer_segments, (planted.values * [1, 1, -1]).T), strict=True)
    peaks = [own[:, 1].copy() for own in segments]
    taken = set()
    rows = []

    def cut(channel: int, index: int) -> np.ndarray:
        return heights[channel][segments[channel][index, 0] : segments[channel][index, 2] + 1]

    for driver in range(len(peaks[0])):
        chain = [(0, driver)]
        for channel in (1, 2):
            held = peaks[channel - 1][chain[-1][1]]
            near = range(*peaks[channel].searchsorted([held - 2 * REACH, held + 2 * REACH + 1]))
            if not (free := [(channel, index) for index in near if (channel, index) not in taken]):
                break
            shape = cut(*chain[-1])
            chain.append(min(free, key=lambda own: peer_distance(shape, cut(*own))) if len(free) > 1 else free[0])
        else:
            taken.update(chain)
            parts = [cut(*own) for own in chain]
            row = []
            for amplitudes in (np.abs(np.fft.rfft(part)) / len(part) for part in parts):
                mean = amplitudes.mean()
                row += [mean, amplitudes.std(), amplitudes.max(), amplitudes.min(), np.diff(amplitudes > mean).sum()]
            rows.append(row + [peaks[own][index] - peaks[0][driver] for own, index in chain[1:]] + [*map(len, parts)])
    points = scale(rows) / np.sqrt([15] * 15 + [5] * 5)
    return KMeans(PATTERNS, n_init=10, random_state=0).fit_predict(points)


def tercet(planted: Planted) -> np.ndarray:
    """The same steps."""
    (track,) = fit_tracks([SeriesBars(planted.ends_us, planted.values)], NAMES, LAYOUT, SETTINGS, serial_map)[2]
    features = scene_features(track, track.scenes(), (), ())
    means, weights = fit_standardisation(features, (15, 5))
    points = (features - means) * weights
    return nearest_centres(points, find_centres(points, PATTERNS, 0, serial_map))[0]


def whole_fit(planted: Planted) -> SceneModel:
    """With the baselines and thresholds chosen, the patterns' profiles and the chance count."""
    settings = SETTINGS.model_copy(update={"scene_threshold": None, "scene_baseline": "auto"})
    return search_scenes({"default": SeriesBars(planted.ends_us, planted.values)}, NAMES, LAYOUT, settings).model


def compare_speed() -> bool:
    print("\n| bars | scenes | Tercet | peers | ratio | agreement | whole fit |")
    ratios = []
    for events in (60, 600, 6000, 60_000):
        planted = plant(events=events)
        repeats = 2 + 6000 // events // 5
        (own_s, own), (peer_s, theirs), (whole_s, _) = (
            timed(partial(work, planted), repeats) for work in (tercet, peer, whole_fit)
        )
        ratios.append(peer_s / own_s)
        cells = f"{own_s * 1e3:,.1f} ms | {peer_s * 1e3:,.1f} ms | {ratios[-1]:.1f}"
        cells += f" | {adjusted_rand_score(own, theirs):.3f}"
        print(f"| {len(planted.values):,} | {len(own):,} | {cells} | {whole_s * 1e3:,.1f} ms |")
    return min(ratios) >= TARGET_SPEED


def time_closes() -> None:
    planted = plant(events=600)
    companion = SceneTask(whole_fit(planted), LAYOUT)
    for kind, frame in (
        ("a scene every 80", planted.frame(NAMES)),
        ("no peak", planted.frame(NAMES).with_columns(value=0)),
    ):
        history = read_history([frame], LAYOUT, Columns(), Extras())
        batches = [trails for _, trails in lookbacks_of(history, LAYOUT, companion.lookback)]

        def live(batches: list = batches) -> None:
            memory = KeyedState()
            for trails in batches:
                companion.step(trails, ["default"] * len(trails), memory)

        print(f"Live, {kind}: {timed(live, 3)[0] / len(frame) * 1e6:.2f} microseconds a close")


def count_false_alarms() -> None:
    """How often three unrelated channels are said to have more scenes than chance."""
    bars = np.arange(6000)[:, None]
    kinds = {
        "heavy-tailed noise": lambda noise: noise,
        "a shared daily cycle": lambda noise: noise + np.sin(2 * np.pi * bars / 24),
        "a shared hole": lambda noise: np.where((bars > 1000) & (bars < 3500), np.nan, noise),
        "autocorrelation": lambda noise: lfilter([1], [1, -0.95], noise, axis=0),
        "a shared cycle longer than the shift": lambda noise: noise + 2 * np.sin(2 * np.pi * bars / 4000),
        "a shared stormy season": lambda noise: noise * np.exp(0.7 * np.sin(2 * np.pi * bars / 4000)),
    }
    for kind, make in kinds.items():
        sets = (make(np.random.default_rng(seed).standard_t(3, (len(bars), 3))) for seed in range(200))
        tracks = (SeriesBars(Planted(values, None, None).ends_us, values) for values in sets)
        chances = [search_scenes({"s": own}, NAMES, LAYOUT, Scenes(scene_reach=6)).model.chance for own in tracks]
        found, expected = np.mean([(chance.found, chance.expected) for chance in chances], axis=0)
        print(f"{kind}: {found:.1f} found, {expected:.1f} by chance, {np.mean(list(map(beats_chance, chances))):.1%}")


def count_real(folder: Path) -> None:
    water = {"channels": "tn,tp,secchi", "step": "1mo"}
    sparse = water | {"scene_logs": "tn,tp,secchi", "scene_troughs": "secchi", "scene_smoothing": 1}
    sparse |= {"scene_reach": 2, "scene_threshold": 1.5}
    storms = {"channels": "pressure_hpa,wind_ms", "step": "1h", "scene_troughs": "pressure_hpa"}
    for name, options in (
        ("water_chesapeake", water),
        ("water_chesapeake", sparse),
        ("water_chesapeake", sparse | {"scene_gaps": 1}),
        ("ocean_tplm2_hourly", storms),
    ):
        print(f"\n{name} {options}\n{find_scenes(folder / f'{name}.csv.gz', **options)}")


if __name__ == "__main__":
    passed = [compare_accuracy(), compare_speed()]
    time_closes()
    count_false_alarms()
    if sys.argv[1:]:
        count_real(Path(sys.argv[1]))
    sys.exit(0 if all(passed) else "A target was missed.")
