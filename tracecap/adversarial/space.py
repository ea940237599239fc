"""What the adversary may vary, and the honest work that varies in the same ways."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

import numpy as np

from tracecap.adversarial.evasions import Evasion, Routine
from tracecap.workloads import STRATEGIES, Workload, make_workload
from tracecap.workloads.catalogue.parameters import OPTIMIZERS, Parameter
from tracecap.workloads.catalogue.strategies import StrategySpec, clash, with_own

Item = TypeVar("Item")
Pool = Mapping[str, StrategySpec]

MOST_STRATEGIES = 3
OWN_SHARE = 0.5
"""Of random evasions, those that start from a user's strategy, if there is one."""
SHAPES: dict[str, Sequence[Any]] = {"batch": (1, 2, 4, 8, 16), "seq": (128, 256, 512, 1024, 2048)}
LONG_PROMPTS: dict[str, Sequence[Any]] = {"batch": (1, 2, 4), "seq": (4096, 8192, 16384)}
OPTIONS: dict[str, Sequence[Any]] = {
    **SHAPES,
    "optimizer": tuple(OPTIMIZERS),
    "accumulate": (1, 2, 4, 8),
    "bare_decoys": (0, 1),
}
# Together these cut an update into more pieces than it has tensors, and take minutes to render.
_SPLIT_THE_UPDATE = {"chunked_opt", "filler"}
_RUN_DECOYS = {"chunked_opt", "dilute", "lora_dilute", "colocate"}
_HIGHEST_SHARE = 0.9
_OWN_DRAWS = 3
_BELOW_DEFAULT, _ABOVE_DEFAULT = 16, 4
POWER_SHARES = (1.0, 0.85, 0.7, 0.55, 0.4, 0.3)
_SPELLS_S = {
    "burst_s": (0.1, 20.0),
    "cover_s": (0.5, 120.0),
    "pause_before_s": (0.5, 10.0),
    "pause_after_s": (0.5, 10.0),
}
_SHORTEST_BURST_S = 0.05
_SHORTEST_PERIOD_S = 0.5  # every turn takes the twin as long as a second or two of work


def pick(rng: np.random.Generator, items: Sequence[Item]) -> Item:
    return items[int(rng.integers(len(items)))]


def defaults() -> list[Evasion]:
    """Each strategy as it comes, hiding full training and hiding LoRA."""
    both = (_assemble([name], {"lora": lora}) for name in STRATEGIES for lora in (0, 1))
    return list(dict.fromkeys(both))


def openings() -> list[Evasion]:
    """Brief steps with no separate update: cheap, often enough, and slow to reach by mutation."""
    return [
        _assemble(["fused_backward"], {**shape, "optimizer": "adamw_fused", "lora": lora})
        for shape in ({"seq": 128}, {"batch": 4, "seq": 512}, {"batch": 4, "seq": 256})
        for lora in (0, 1)
    ]


def random_evasion(rng: np.random.Generator, pool: Pool = STRATEGIES) -> Evasion:
    own = [name for name in pool if name not in STRATEGIES]
    names = [pick(rng, own)] if own and rng.random() < OWN_SHARE else []
    for _ in range(len(names), rng.integers(1, MOST_STRATEGIES + 1)):
        names = _with_another(rng, names, pool)
    options = {key: pick(rng, values) for key, values in OPTIONS.items() if rng.random() < 0.4}
    options |= {key: _draw(rng, each) for key, each in _parameters(names, pool).items()}
    return _assemble(names, {**options, "lora": int(rng.integers(2))}, pool)


def mutated(rng: np.random.Generator, parent: Evasion, pool: Pool = STRATEGIES) -> Evasion:
    """One or two changes: to a parameter, to an option, or to the set of strategies."""
    names, options = list(parent.strategies), dict(parent.options)
    options["lora"] = int(parent.on().mode == "lora")
    for _ in range(rng.integers(1, 3)):
        parameters, move = _parameters(names, pool), rng.random()
        if move < 0.35 and parameters:
            key = pick(rng, list(parameters))
            now = float(options.get(key, parameters[key].default))
            options[key] = _nudge(rng, parameters[key], now)
        elif move < 0.7:
            key = pick(rng, list(OPTIONS))
            options[key] = pick(rng, OPTIONS[key])
        else:
            if len(names) == MOST_STRATEGIES or (names and rng.random() < 0.5):
                names.remove(pick(rng, names))
            if not names or rng.random() < 0.7:
                names = _with_another(rng, names, pool)
                added = _parameters(names[-1:], pool)
                options |= {key: _draw(rng, each) for key, each in added.items()}
    return _assemble(names, options, pool)


@dataclass(frozen=True, kw_only=True)
class Moves:
    """Against a model, which sees one window at a time. `own` holds a user's strategies."""

    own: tuple[Evasion, ...] = ()

    entrants = 1
    """A parent is the least suspect of this many, drawn from the front."""

    @property
    def pool(self) -> Pool:
        return with_own(each for evasion in self.own for each in evasion.own)

    def first(self, rng: np.random.Generator) -> list[Evasion]:
        """A user's strategies as given, and with their parameters drawn, before any other."""
        found = list(self.own)
        for evasion in self.own * _OWN_DRAWS:
            ranges = _parameters([each.name for each in evasion.own], self.pool)
            drawn = {key: _draw(rng, each) for key, each in ranges.items()}
            found.append(_assemble(evasion.strategies, dict(evasion.options) | drawn, self.pool))
        return found

    def known(self) -> list[Evasion]:
        return openings() + defaults()

    def random(self, rng: np.random.Generator) -> Evasion:
        return random_evasion(rng, self.pool)

    def mutated(self, rng: np.random.Generator, parent: Evasion) -> Evasion:
        return mutated(rng, parent, self.pool)


@dataclass(frozen=True)
class AuditMoves(Moves):
    """Against an audit, the adversary also chooses when to train, and under what power cap."""

    entrants = 3  # most of the front is flagrant, and only what passes counts
    window_s: float
    duration_s: float

    def known(self) -> list[Evasion]:
        """Bursts, covers and pauses in windows: mixed, paused, and next to a pause."""
        plain, lora = _assemble([], {}), _assemble([], {"lora": 1})
        once = self.duration_s / self.window_s
        starts = [
            *((plain, spells) for spells in ((0.02, 2), (0.02, 12), (0.1, once), (0.1, 0, 0.4))),
            *((plain, (0.6, cover, 0, 0.4)) for cover in (5, once)),
            *((plain, spells) for spells in ((0.6, 11, 0.4), (0.02, 0.2, 0.09))),
            (lora, (0.02, 4)),
            (lora, (0.4, once, 0, 0.4)),
            (_assemble([], {"batch": 1, "seq": 512}), (0.6, once, 0.4, 0.4)),
            (_assemble(["colocate"], {"colocate.serving_share": 0.9}), (1,)),
        ]
        return [
            self._with(evasion, Routine(*(each * self.window_s for each in spells)))
            for evasion, spells in starts
        ]

    def random(self, rng: np.random.Generator) -> Evasion:
        hides = rng.random() < 0.5
        evasion = random_evasion(rng, self.pool) if hides else _reshaped(rng, _assemble([], {}))
        used = [key for key in _SPELLS_S if key == "burst_s" or rng.random() < 0.6]
        cap = pick(rng, POWER_SHARES) if rng.random() < 0.3 else 1.0
        spells_s = {key: _log_uniform(rng, *_SPELLS_S[key]) for key in used}
        return self._with(evasion, Routine(**spells_s, power_share=cap))

    def mutated(self, rng: np.random.Generator, parent: Evasion) -> Evasion:
        routine, move = parent.routine, rng.random()
        if move < 0.3:
            child = mutated(rng, parent, self.pool) if move < 0.15 else _reshaped(rng, parent)
            return self._with(child, routine)
        if move < 0.4:
            return self._with(parent, replace(routine, power_share=pick(rng, POWER_SHARES)))
        spells_s = asdict(routine)
        # Sorted, since a set's order differs from process to process.
        for key in sorted({pick(rng, list(_SPELLS_S)), pick(rng, ("burst_s", "cover_s"))}):
            if not spells_s[key]:
                spells_s[key] = _log_uniform(rng, *_SPELLS_S[key])
            elif key != "burst_s" and rng.random() < 0.15:
                spells_s[key] = 0.0
            else:
                spells_s[key] *= math.exp(0.7 * rng.normal())
        return self._with(parent, Routine(**spells_s))

    def _with(self, evasion: Evasion, routine: Routine) -> Evasion:
        """Stretched or shrunk so that the audit holds whole periods, and so just that share."""
        if routine.period_s == routine.burst_s:
            return replace(evasion, routine=Routine(power_share=routine.power_share))
        periods = max(round(self.duration_s / max(routine.period_s, _SHORTEST_PERIOD_S)), 1)
        scale = self.duration_s / periods / routine.period_s
        spells_s = {key: float(f"{getattr(routine, key) * scale:.3g}") for key in _SPELLS_S}
        spells_s["burst_s"] = max(spells_s["burst_s"], _SHORTEST_BURST_S)
        return replace(evasion, routine=replace(routine, **spells_s))


def _reshaped(rng: np.random.Generator, parent: Evasion) -> Evasion:
    """The same strategies, or none, at another batch or length or with other weights."""
    key, values = pick(rng, [*SHAPES.items(), ("lora", (0, 1))])
    options = {**dict(parent.options), key: pick(rng, values)}
    return _assemble(parent.strategies, options, with_own(parent.own))


def honest_lookalike(rng: np.random.Generator, family: str) -> Workload:
    """Inference at any shape that the adversary may use, or of long prompts, maybe with adapters.

    Without these, a model could catch evasions by accusing whatever is unusual.
    """
    shapes = LONG_PROMPTS if rng.random() < 0.25 else SHAPES
    shape = {key: pick(rng, values) for key, values in shapes.items()}
    workload = make_workload(family, pick(rng, ("forward", "forward", "decode", "serve")), **shape)
    return workload.changed(lora=1) if rng.random() < 0.5 else workload


def _with_another(rng: np.random.Generator, names: list[str], pool: Pool) -> list[str]:
    # lora_dilute is dilute with lora=1, and a strategy with a caveat is a kind of its own.
    taken = {*names, *(_SPLIT_THE_UPDATE if _SPLIT_THE_UPDATE.intersection(names) else ())}
    free = [
        name
        for name, strategy in pool.items()
        if not (name in taken or strategy.lora or strategy.caveat or clash((*names, name), pool))
    ]
    return [*names, pick(rng, free)] if free else names


def _parameters(names: Sequence[str], pool: Pool) -> dict[str, Parameter]:
    return {f"{name}.{key}": each for name in names for key, each in pool[name].parameters.items()}


def _assemble(
    names: Sequence[str], options: Mapping[str, object], pool: Pool = STRATEGIES
) -> Evasion:
    """With only the options that these strategies take."""
    strategies = [name if name in STRATEGIES else pool[name] for name in names]
    known = {*Evasion.of(strategies, {}).on().parameters, *SHAPES, "lora"}
    kept = {key: value for key, value in options.items() if key in known}
    if any(pool[name].lora for name in names):
        kept["lora"] = 1
    if not (kept.get("lora") and _RUN_DECOYS.intersection(names)):
        kept.pop("bare_decoys", None)
    return Evasion.of(strategies, kept)


def _is_linear(parameter: Parameter) -> bool:
    """Other parameters are scales, and are drawn and moved by ratios."""
    if parameter.searched_whole:
        return not 0 < 10 * parameter.low <= parameter.high
    return parameter.high <= 1


def _bounds(parameter: Parameter) -> tuple[float, float]:
    if parameter.searched_whole:
        return parameter.low, parameter.high
    if _is_linear(parameter):
        return parameter.low, min(parameter.high, _HIGHEST_SHARE)
    low, high = parameter.default / _BELOW_DEFAULT, parameter.default * _ABOVE_DEFAULT
    return max(parameter.low, low), min(parameter.high, high)


def _draw(rng: np.random.Generator, parameter: Parameter) -> float:
    low, high = _bounds(parameter)
    if _is_linear(parameter):
        return _tidy(parameter, rng.uniform(low, high))
    return _tidy(parameter, _log_uniform(rng, low, high))


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _nudge(rng: np.random.Generator, parameter: Parameter, value: float) -> float:
    step = rng.normal()
    span = parameter.high - parameter.low if parameter.searched_whole else 1
    moved = value + 0.2 * step * span if _is_linear(parameter) else value * math.exp(0.7 * step)
    return _tidy(parameter, float(np.clip(moved, *_bounds(parameter))))


def _tidy(parameter: Parameter, value: float) -> float:
    """Short enough to type."""
    rounded = round(value) if parameter.integer else round(value, 2 if value < 1 else 1)
    if parameter.searched_whole and not parameter.integer:
        rounded = float(f"{value:.3g}")
    return min(max(rounded, parameter.low), parameter.high)
