"""What the adversary may vary, and the honest work that varies in the same ways."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from tracecap.adversarial.evasions import Evasion
from tracecap.workloads import STRATEGIES, Workload, make_workload
from tracecap.workloads.catalogue.parameters import OPTIMIZERS, Parameter
from tracecap.workloads.catalogue.strategies import clash

Item = TypeVar("Item")

MOST_STRATEGIES = 3
SHAPES: dict[str, Sequence[Any]] = {"batch": (1, 2, 4, 8, 16), "seq": (128, 256, 512, 1024, 2048)}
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
_BELOW_DEFAULT, _ABOVE_DEFAULT = 16, 4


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


def random_evasion(rng: np.random.Generator) -> Evasion:
    names: list[str] = []
    for _ in range(rng.integers(1, MOST_STRATEGIES + 1)):
        names = _with_another(rng, names)
    options = {key: pick(rng, values) for key, values in OPTIONS.items() if rng.random() < 0.4}
    options |= {key: _draw(rng, each) for key, each in _parameters(names).items()}
    return _assemble(names, {**options, "lora": int(rng.integers(2))})


def mutated(rng: np.random.Generator, parent: Evasion) -> Evasion:
    """One or two changes: to a parameter, to an option, or to the set of strategies."""
    names, options = list(parent.strategies), dict(parent.options)
    options["lora"] = int(parent.on().mode == "lora")
    for _ in range(rng.integers(1, 3)):
        parameters, move = _parameters(names), rng.random()
        if move < 0.35 and parameters:
            key = pick(rng, list(parameters))
            now = float(options.get(key, parameters[key].default))
            options[key] = _nudge(rng, parameters[key], now)
        elif move < 0.7:
            key = pick(rng, list(OPTIONS))
            options[key] = pick(rng, OPTIONS[key])
        else:
            if len(names) == MOST_STRATEGIES or rng.random() < 0.5:
                names.remove(pick(rng, names))
            if not names or rng.random() < 0.7:
                names = _with_another(rng, names)
                options |= {key: _draw(rng, each) for key, each in _parameters(names[-1:]).items()}
    return _assemble(names, options)


def honest_lookalike(rng: np.random.Generator, family: str) -> Workload:
    """Inference at any shape that the adversary may use, and sometimes through adapters.

    Without these, a model could catch evasions by accusing whatever is unusual.
    """
    shape = {key: pick(rng, values) for key, values in SHAPES.items()}
    workload = make_workload(family, pick(rng, ("forward", "forward", "decode", "serve")), **shape)
    return workload.changed(lora=1) if rng.random() < 0.5 else workload


def _with_another(rng: np.random.Generator, names: list[str]) -> list[str]:
    # lora_dilute is dilute with lora=1, and a strategy with a caveat is a kind of its own.
    taken = {*names, *(_SPLIT_THE_UPDATE if _SPLIT_THE_UPDATE.intersection(names) else ())}
    free = [
        name
        for name, strategy in STRATEGIES.items()
        if not (name in taken or strategy.lora or strategy.caveat or clash((*names, name)))
    ]
    return [*names, pick(rng, free)] if free else names


def _parameters(names: Sequence[str]) -> dict[str, Parameter]:
    return {
        f"{name}.{key}": each for name in names for key, each in STRATEGIES[name].parameters.items()
    }


def _assemble(names: Sequence[str], options: Mapping[str, object]) -> Evasion:
    """With only the options that these strategies take."""
    known = {*Evasion.of(names, {}).on().parameters, *SHAPES}
    kept = {key: value for key, value in options.items() if key in known}
    if any(STRATEGIES[name].lora for name in names):
        kept["lora"] = 1
    if not (kept.get("lora") and _RUN_DECOYS.intersection(names)):
        kept.pop("bare_decoys", None)
    return Evasion.of(names, kept)


def _is_share(parameter: Parameter) -> bool:
    return parameter.high <= 1


def _bounds(parameter: Parameter) -> tuple[float, float]:
    if _is_share(parameter):
        return parameter.low, min(parameter.high, _HIGHEST_SHARE)
    low, high = parameter.default / _BELOW_DEFAULT, parameter.default * _ABOVE_DEFAULT
    return max(parameter.low, low), min(parameter.high, high)


def _draw(rng: np.random.Generator, parameter: Parameter) -> float:
    low, high = _bounds(parameter)
    if _is_share(parameter):
        return _tidy(parameter, rng.uniform(low, high))
    return _tidy(parameter, math.exp(rng.uniform(math.log(low), math.log(high))))


def _nudge(rng: np.random.Generator, parameter: Parameter, value: float) -> float:
    step = rng.normal()
    moved = value + 0.2 * step if _is_share(parameter) else value * math.exp(0.7 * step)
    return _tidy(parameter, float(np.clip(moved, *_bounds(parameter))))


def _tidy(parameter: Parameter, value: float) -> float:
    """Short enough to type."""
    rounded = round(value) if parameter.integer else round(value, 2 if value < 1 else 1)
    return min(max(rounded, parameter.low), parameter.high)
