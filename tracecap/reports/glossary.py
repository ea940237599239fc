"""Features in plain words, with their values in units that a reader knows."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from tracecap.features.analysis import Analysis
from tracecap.features.sets.shape import band_edges_hz

_Shown = Callable[[float], str]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{float(f'{value:.3g}'):g}"


def _in(unit: str, base: float | None = None, times: float = 1) -> _Shown:
    return lambda value: number(times * (base**value if base else value)) + unit


_PLAIN, _SHARE, _HZ, _MS = _in(""), _in("%", times=100), _in(" Hz"), _in(" ms", times=1000)
_W, _LOG_W, _LOG_SHARE = _in(" W"), _in(" W", 10), _in("%", 10, 100)
_TIMES = _in(" times", 10)
_PASS = "(slow|fast)_pass_"
_AT = r"_p(\d+)"

# A pattern's groups fill its words. The features of one pattern say much the same thing.
_GLOSSARY: dict[str, tuple[str, _Shown]] = {
    "(mean|median)_w": ("{} power", _W),
    r"p(\d+)_w": ("power, {}th percentile", _W),
    "std_w": ("swing of the power (standard deviation)", _W),
    "log_(mean|median)_w": ("{} power", _LOG_W),
    r"log_p(\d+)_w": ("power, {}th percentile", _LOG_W),
    f"log_change{_AT}_w": ("change between readings, {}th percentile", _LOG_W),
    "log_(calmest|roughest)_change_w": ("change between readings in the {} spell", _LOG_W),
    "log_(dip|rise)_w": ("usual {} from the median power", _LOG_W),
    "log_iqr_w": ("spread of the middle half of the readings", _LOG_W),
    "(?:envelope_|env_)?cv": ("swing, as a share of the mean", _SHARE),
    "range_ratio": ("highest less lowest power, as a share of the mean", _SHARE),
    "iqr_ratio": ("spread of the middle half of the readings, as a share of the mean", _SHARE),
    "step_ratio": ("change between readings, as a share of the mean", _SHARE),
    "(?:level_)?skewness|env_skew": ("lean towards peaks (+) or dips (-): skewness", _PLAIN),
    "(?:env_)?kurtosis": ("weight of rare extremes: kurtosis", _PLAIN),
    "dip_over_rise|deepest_over_highest": ("depth of dips against height of peaks", _TIMES),
    r"growth_over_(\d)": ("change over {} readings against that over one", _TIMES),
    "burstiness": ("large changes against usual ones", _TIMES),
    "(?:lag1|rank)_correlation": ("likeness of each reading to the last, up to 1", _PLAIN),
    "change_correlation": ("likeness of each change to the last, from -1 to 1", _PLAIN),
    "turning_share": ("readings at which the power turns round", _SHARE),
    r"(?:time|level)_asymmetry|asymmetry_over_\d+_ms": ("sudden rises (+) or falls (-)", _PLAIN),
    "(?:crossing|transition)_rate_hz": ("switches between high and low", _in(" a second")),
    "peak_hz|repetition_hz": ("rate of the strongest rhythm", _HZ),
    "peak_share": ("share of the swings in the strongest rhythm", _SHARE),
    "periodicity|step_strength": ("how exactly the work repeats, up to 1", _PLAIN),
    r"band_(\d+)_(\d+)_hz": ("share of the signal between {} and {} Hz", _SHARE),
    "share_below_10_khz": ("share of the signal below 10 kHz", _SHARE),
    "(?:wav_spec_)?centroid_hz": ("mean frequency of the swings", _HZ),
    "spread_hz": ("width of the range of frequencies", _HZ),
    "spectral_skewness": ("lean of the spectrum towards high frequencies", _PLAIN),
    "spectral_entropy": ("how evenly the signal spreads over frequencies", _PLAIN),
    r"(?:wav_spec_)?rolloff_?(\d+)_hz": ("frequency under which {}% of the signal lies", _HZ),
    "crest_factor": ("highest swing against the usual one", _in(" times")),
    "autocorrelation_decay_s": ("how long a level of activity persists", _MS),
    "idle_fraction": ("time nearly quiet", _SHARE),
    "duty_cycle": ("time at high activity", _SHARE),
    f"{_PASS}layer_rate": ("layers a second, in the {} pass over the model", _in("", 10)),
    f"{_PASS}clarity": ("clarity of the layers' hum in the {} pass, up to 1", _PLAIN),
    f"{_PASS}kernels": ("swings in each layer of the {} pass", _in("", 10)),
    f"{_PASS}lines": ("frequencies that carry the {} pass", _in("", 10)),
    f"{_PASS}spikiness": ("spikiness of the {} pass: kurtosis", _in("", 10)),
    f"{_PASS}lopsidedness": ("lopsidedness of the {} pass: skewness", _PLAIN),
    "pass_(?:likeness|kinship)": ("likeness of the two commonest kinds of pass, up to 1", _PLAIN),
    "pass_level_gap": ("strength of one kind of pass against the other", _TIMES),
    "pass_(?:centroid|rate)_gap": ("pace of one kind of pass against the other", _TIMES),
    "shorter_pass_s": ("length of the shorter kind of pass", _MS),
    "backward_evidence(?:_held)?": ("sign of a backward pass, up to 1", _PLAIN),
    "steady_likeness_p5|constancy": ("how constant the layers' hum is, up to 1", _PLAIN),
    f"clarity{_AT}": ("clarity of the layers' hum, up to 1, {}th percentile", _PLAIN),
    f"centroid{_AT}": ("pitch of the layers' hum, {}th percentile", _in(" Hz", 10)),
    "lines_p50": ("frequencies that carry the layers' hum", _in("", 10)),
    "spikiness_p50": ("spikiness of the current: kurtosis", _in("", 10)),
    "lopsidedness_p50": ("lopsidedness of the current: skewness", _PLAIN),
    r"modulation_below_([\d.]+)_hz": ("depth of rhythms just under {} Hz", _LOG_SHARE),
    r"(lowest|highest)_over_(\d+)_ms": ("{} activity over {} ms, against the usual", _SHARE),
    r"p10_over_(\d+)_ms": ("activity in the quietest tenth of {} ms spells", _SHARE),
    "dip_rate_hz": ("dips in activity", _in(" a second")),
    "long_dip_rate_hz": ("long dips in activity", _in(" a second")),
    f"dip_length{_AT}_s": ("length of dips, {}th percentile", _MS),
    "dip_length_max_s": ("longest dip", _MS),
    "recurring_dip_s": ("length of the dips that recur", _MS),
    "dip_length_spread": ("longest dip against the usual one", _TIMES),
    "long_dip_floor": ("activity left during long dips", _LOG_SHARE),
    "long_dip_jitter|step_jitter": ("unevenness of the time between steps", _SHARE),
    "busy_length_p50_s": ("usual time between dips", _MS),
    "busy_length_spread": ("long spells between dips against usual ones", _TIMES),
    "step_period_s": ("length of a step", _MS),
    "level_share": ("slow drift, as a share of the whole signal", _SHARE),
    r"env_p(\d+)_over_p50": ("activity, {}th percentile, against the usual", _SHARE),
    "env_iqr_over_median": ("spread of the middle half of the activity", _SHARE),
    "env_ac_lag1": ("likeness of the activity to that 2 ms before, up to 1", _PLAIN),
    "env_ac_peak": ("how exactly the work repeats, up to 1", _PLAIN),
    "env_ac_peak_lag_s": ("time after which the work repeats best", _MS),
    "env_spec_flatness": ("how evenly the activity spreads over rhythms, up to 1", _PLAIN),
    "env_frac_0p5_2hz": ("share of the activity's rhythms between 0.5 and 2 Hz", _SHARE),
    r"env_frac_(\d+)_(\d+)hz": ("share of the activity's rhythms between {} and {} Hz", _SHARE),
    "wav_spec_flatness": ("how evenly the signal spreads over frequencies, up to 1", _PLAIN),
    "wav_frac_100hz_1khz": ("share of the signal between 100 Hz and 1 kHz", _SHARE),
    r"wav_frac_(\d+)_(\d+)(k?)hz": ("share of the signal between {} and {} {}Hz", _SHARE),
}


class Meaning(NamedTuple):
    words: str
    shown: _Shown
    family: str


def meanings(analysis: Analysis) -> list[Meaning | None]:
    """One for each of its descriptors. A spectrogram's bands have no plain meaning."""
    features = analysis.features
    if features.frames > 1:
        return [None] * (2 * len(features.names) // features.frames)
    if analysis.feature_set == "telemetry-shape":
        return [_of_shape(name, analysis) for name in features.names]
    return [_looked_up(name) for name in features.names]


def load_meanings(unit: str) -> list[Meaning]:
    """For the two logarithms that a profile adds to a model's features."""
    shown = _in(f" {unit}", math.e)
    return [Meaning("size of the swings (RMS)", shown, "load"), Meaning("load", shown, "load")]


def _looked_up(name: str) -> Meaning | None:
    for pattern, (words, shown) in _GLOSSARY.items():
        if found := re.fullmatch(pattern, name):
            return Meaning(words.format(*found.groups()), shown, pattern)
    return None


def _of_shape(name: str, analysis: Analysis) -> Meaning | None:
    """These are natural logarithms."""
    watts = _in(" W", math.e)
    if found := re.fullmatch(r"log_band_(\d)_w", name):
        low_hz, high_hz = band_edges_hz(analysis.window_s, analysis.rate_hz)[int(found[1]) :][:2]
        slowest = f"to {1 / low_hz:.2g} s" if low_hz else "s or more"
        return Meaning(f"strength of rhythms of {1 / high_hz:.2g} {slowest}", watts, "band")
    if found := re.fullmatch(r"log_spread_below_p(\d+)_w", name):
        below = {"25": 5, "50": 25, "75": 50, "95": 75}[found[1]]
        text = f"spread of the power from its {below}th to its {found[1]}th percentile"
        return Meaning(text, watts, "spread")
    meaning = _looked_up(name)
    return meaning and meaning._replace(shown=watts)
