"""Scenes on planted events beside synchronous segmentation, and their speed beside a pipeline of other libraries.

Needs the `bench` group. Given a folder of series, it also counts the scenes of the real ones.
"""

import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import ruptures
from dtaidistance import dtw
from one_core import timed
from scipy.ndimage import maximum_filter1d
from scipy.signal import lfilter
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from tercet.miner import find_scenes
from tercet.miner.history import read_history
from tercet.models.parallel import serial_map
from tercet.models.scenes import SceneTask
from tercet.models.scenes.baseline import SeriesBars, fit_tracks
from tercet.models.scenes.features import fit_standardisation, scene_features
from tercet.models.scenes.fit import search_scenes
from tercet.models.scenes.patterns import find_centres, nearest_centres
from tercet.models.task import KeyedState, TaskInput
from tercet.reports.scenes import is_significant
from tercet.schemas.library.scenes import SceneModel
from tercet.schemas.settings import Columns, Extras, Layout, Scenes

sys.path.append(str(Path(__file__).parent.parent / "tests" / "scenes"))
from planted_scenes import BASELINES, OPTIONS, SHAPES, Planted, hourly_ends_us, overlap, plant, score

TARGET_IOU = 0.85
TARGET_RAND = 0.9
TARGET_SPEED_UP = 2
SEEDS = range(100, 120)
REACH = 12
THRESHOLD = 2.0
PATTERNS = 3
FEATURE_BLOCKS = (15, 5)  # the spectral and timing features of three channels
NAMES = ("value", "b", "c")
LAYOUT = Layout(layers="1h,1h,1h", channels="b,c", trail=219)
SETTINGS = Scenes(patterns=PATTERNS, scene_troughs="c", scene_threshold=THRESHOLD, scene_baseline="fixed")


def synchronous_iou(planted: Planted) -> float:
    """Returns the mean best IoU of the optimal change points in all channels at once, given the number of events."""
    cuts = ruptures.KernelCPD("linear").fit(planted.values).predict(n_bkps=2 * len(planted.kinds))
    pieces = np.column_stack([[0, *cuts[:-1]], np.array(cuts) - 1])
    return overlap(planted.spans[:, None], pieces[None, :, None]).mean(axis=2).max(axis=1).mean()


class Scores(NamedTuple):
    """Tercet's results on some planted sets, with an entry for each set."""

    counts: np.ndarray
    iou: np.ndarray
    rand: np.ndarray


def score_sets(sets: list[Planted], **options: object) -> Scores:
    rows = []
    for planted in sets:
        records = find_scenes(planted.frame(), patterns=PATTERNS, **OPTIONS, **options).records
        rows.append((len(records), *score(planted, records)))
    return Scores(*np.transpose(rows))


def compare_accuracy() -> bool:
    """Prints the accuracy on each kind of planted event, and returns whether the plain kinds meet the targets."""
    cases = {shape: {"shape": shape} for shape in SHAPES}
    cases["triangle, rare"] = {"apart": (200, 600)}
    cases |= {f"triangle, noise {noise}": {"noise": noise} for noise in (0.15, 0.3)}
    cases |= {f"triangle, on {name}": {"baseline": name} for name in BASELINES}
    print("| events | found | IoU | Rand | worst Rand | Rand, threshold 2 | IoU, windows | IoU, synchronous |")
    meets_targets = True
    for name, case in cases.items():
        sets = [plant(seed, **case) for seed in SEEDS]
        default = score_sets(sets)
        fixed = score_sets(sets, scene_threshold=2)
        windows = score_sets(sets, scene_segments="window", scene_threshold=3)
        synchronous = np.mean([synchronous_iou(planted) for planted in sets[: 1 if "apart" in case else 3]])
        iou = default.iou.mean()
        rand = default.rand.mean()
        figures = (iou, rand, default.rand.min(), fixed.rand.mean(), windows.iou.mean(), synchronous)
        print(f"| {name} | {default.counts.mean():.1f} |", *(f"{figure:.2f} |" for figure in figures), flush=True)
        if "noise" not in case and "baseline" not in case:
            meets_targets &= iou >= TARGET_IOU and rand >= TARGET_RAND
    return meets_targets


class PeerChannel(NamedTuple):
    """One channel's heights and segments, in the peers' pipeline."""

    heights: np.ndarray
    starts: np.ndarray
    peaks: np.ndarray
    ends: np.ndarray

    def shape(self, segment: int) -> np.ndarray:
        return self.heights[self.starts[segment] : self.ends[segment] + 1]


def peer_segments(values: np.ndarray) -> PeerChannel:
    smooth = np.convolve(np.append([values[0]] * 2, values), np.ones(3) / 3, "valid")
    centred = smooth - np.median(smooth)
    heights = centred / (1.4826 * np.median(np.abs(centred)))
    peaks = np.flatnonzero((heights > THRESHOLD) & (heights == maximum_filter1d(heights, 2 * REACH + 1)))
    peaks = peaks[(peaks >= REACH) & (peaks < len(values) - REACH)]

    def feet(direction: int) -> np.ndarray:
        is_low = heights[peaks[:, None] + direction * np.arange(1, REACH + 1)] <= 0.1 * heights[peaks, None]
        return peaks + direction * np.where(is_low.any(axis=1), is_low.argmax(axis=1) + 1, REACH)

    return PeerChannel(heights, feet(-1), peaks, feet(1))


def peer_distance(one: np.ndarray, other: np.ndarray) -> float:
    one = (one - one.mean()) / one.std()
    other = (other - other.mean()) / other.std()
    times = np.linspace(0, 1, max(len(one), len(other)))
    rho = np.corrcoef([np.interp(times, np.linspace(0, 1, len(part)), part) for part in (one, other)])[0, 1]
    return dtw.distance_fast(one, other if rho >= 0 else -other, use_pruning=False) / (1 + abs(rho))


def peer_chains(channels: list[PeerChannel]) -> list[list[int]]:
    """Returns the complete chains of segments. As in Tercet, a lone candidate needs no DTW."""
    used = set()
    chains = []
    for driver in range(len(channels[0].peaks)):
        chain = [driver]
        for index in range(1, len(channels)):
            previous = channels[index - 1]
            channel = channels[index]
            peak = previous.peaks[chain[-1]]
            near = range(*channel.peaks.searchsorted([peak - 2 * REACH, peak + 2 * REACH + 1]))
            free = [segment for segment in near if (index, segment) not in used]
            if not free:
                break
            best = 0
            if len(free) > 1:
                best = np.argmin([peer_distance(previous.shape(chain[-1]), channel.shape(segment)) for segment in free])
            chain.append(free[best])
        else:
            used.update(enumerate(chain))
            chains.append(chain)
    return chains


def peer_features(channels: list[PeerChannel], chain: list[int]) -> list[float]:
    shapes = [channel.shape(segment) for channel, segment in zip(channels, chain, strict=True)]
    first_peak, *later_peaks = (channel.peaks[segment] for channel, segment in zip(channels, chain, strict=True))
    spectra = []
    for shape in shapes:
        amplitudes = np.abs(np.fft.rfft(shape)) / len(shape)
        mean = amplitudes.mean()
        spectra += [mean, amplitudes.std(), amplitudes.max(), amplitudes.min(), np.diff(amplitudes > mean).sum()]
    return [*spectra, *(peak - first_peak for peak in later_peaks), *map(len, shapes)]


def peer_patterns(planted: Planted) -> np.ndarray:
    """Returns each scene's pattern, by numpy, scipy, dtaidistance and scikit-learn."""
    channels = [peer_segments(values) for values in (planted.values * [1, 1, -1]).T]
    features = [peer_features(channels, chain) for chain in peer_chains(channels)]
    points = scale(features) / np.sqrt(np.repeat(FEATURE_BLOCKS, FEATURE_BLOCKS))
    return KMeans(PATTERNS, n_init=10, random_state=0).fit_predict(points)


def tercet_patterns(planted: Planted) -> np.ndarray:
    """Returns each scene's pattern, by the same steps in Tercet."""
    (track,) = fit_tracks([SeriesBars(planted.ends_us, planted.values)], NAMES, LAYOUT, SETTINGS, serial_map).tracks
    features = scene_features(track, track.link_scenes(), calendar=(), position=())
    means, weights = fit_standardisation(features, FEATURE_BLOCKS)
    points = (features - means) * weights
    patterns, _ = nearest_centres(points, find_centres(points, PATTERNS, 0, serial_map))
    return patterns


def whole_fit(planted: Planted) -> SceneModel:
    """Fits a whole model, which also takes baselines, thresholds, pattern summaries and the shift test."""
    settings = SETTINGS.model_copy(update={"scene_threshold": None, "scene_baseline": "auto"})
    return search_scenes({"default": SeriesBars(planted.ends_us, planted.values)}, NAMES, LAYOUT, settings).model


def compare_speed() -> bool:
    """Prints the time from bars to patterns, and returns whether every size meets the target."""
    print("\n| bars | scenes | Tercet | peers | ratio | agreement | whole fit |")
    ratios = []
    for events in (60, 600, 6000, 60_000):
        planted = plant(events=events)
        repeats = 2 + 6000 // events // 5
        our_s, ours = timed(partial(tercet_patterns, planted), repeats)
        peer_s, theirs = timed(partial(peer_patterns, planted), repeats)
        whole_s, _ = timed(partial(whole_fit, planted), repeats)
        ratios.append(peer_s / our_s)
        print(
            f"| {len(planted.values):,} | {len(ours):,} | {our_s * 1e3:,.1f} ms | {peer_s * 1e3:,.1f} ms "
            f"| {ratios[-1]:.1f} | {adjusted_rand_score(ours, theirs):.3f} | {whole_s * 1e3:,.1f} ms |"
        )
    return min(ratios) >= TARGET_SPEED_UP


def time_live_closes() -> None:
    """Prints the cost of the live task at each close."""
    planted = plant(events=600)
    task = SceneTask(whole_fit(planted), LAYOUT)

    def run(batches: list[TaskInput]) -> None:
        state = KeyedState()
        for batch in batches:
            task.step(batch, state)

    frames = {"a scene every 80": planted.frame(NAMES), "no peak": planted.frame(NAMES).with_columns(value=0)}
    for name, frame in frames.items():
        history = read_history([frame], LAYOUT, Columns(), Extras())
        closes = history.closes(LAYOUT, lookback=task.lookback, windows=False)
        batches = [TaskInput(["default"] * len(batch), batch) for batch in closes]
        seconds, _ = timed(partial(run, batches), 3)
        print(f"Live, {name}: {seconds / len(frame) * 1e6:.2f} microseconds a close")


def count_false_alarms() -> None:
    """Prints how often three unrelated channels are said to have more scenes than chance."""
    bars = np.arange(6000)[:, None]
    kinds = {
        "heavy-tailed noise": lambda noise: noise,
        "a shared daily cycle": lambda noise: noise + np.sin(2 * np.pi * bars / 24),
        "a shared gap": lambda noise: np.where((bars > 1000) & (bars < 3500), np.nan, noise),
        "autocorrelation": lambda noise: lfilter([1], [1, -0.95], noise, axis=0),
        "a shared cycle longer than the shift": lambda noise: noise + 2 * np.sin(2 * np.pi * bars / 4000),
        "a shared stormy season": lambda noise: noise * np.exp(0.7 * np.sin(2 * np.pi * bars / 4000)),
    }
    for kind, transform in kinds.items():
        chances = []
        for seed in range(200):
            values = transform(np.random.default_rng(seed).standard_t(3, (len(bars), 3)))
            series = SeriesBars(hourly_ends_us(len(bars)), values)
            chances.append(search_scenes({"s": series}, NAMES, LAYOUT, Scenes(scene_reach=6)).model.chance)
        found, expected = np.mean([(chance.found, chance.expected) for chance in chances], axis=0)
        false_alarms = np.mean([is_significant(chance) for chance in chances])
        print(f"{kind}: {found:.1f} found, {expected:.1f} by chance, {false_alarms:.1%}")


def count_real(folder: Path) -> None:
    """Prints the summary of the scenes in each real series."""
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
    time_live_closes()
    count_false_alarms()
    if sys.argv[1:]:
        count_real(Path(sys.argv[1]))
    sys.exit(0 if all(passed) else "A target was missed.")
