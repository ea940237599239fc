"""Ways to hide training, apart from any one model family, and what they cost on the twin."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from tracecap.errors import InputError, unknown_name
from tracecap.twin import throughput
from tracecap.twin.rig import TwinRig
from tracecap.workloads import (
    PAPER_FAMILIES,
    STRATEGIES,
    Workload,
    make_workload,
    memory_needed_bytes,
    parse_workload,
)
from tracecap.workloads.catalogue.parameters import Value

_ANY_FAMILY = next(iter(PAPER_FAMILIES))


@dataclass(frozen=True)
class Evasion:
    """Strategies and their options. Build one with `of` or `parse`, which check it."""

    strategies: tuple[str, ...]
    options: tuple[tuple[str, Value], ...] = ()

    @classmethod
    def of(cls, strategies: Iterable[str], options: Mapping[str, object]) -> "Evasion":
        workload = make_workload(_ANY_FAMILY, "full", strategies, **options)
        shape = {"batch": workload.batch, "seq": workload.seq}
        given = [(key, value) for key, value in shape.items() if key in options]
        return cls(workload.strategies, (*given, *workload.settings))

    @classmethod
    def parse(cls, text: str) -> "Evasion":
        return cls.of(*split_strategy(text))

    @property
    def name(self) -> str:
        """As `parse` takes it."""
        options = ",".join(f"{key}={value}" for key, value in self.options)
        return "+".join(self.strategies) + (f"@{options}" if options else "")

    @property
    def kind(self) -> str:
        """What is being trained. Costs compare only within a kind: a token buys more in some."""
        unlike = [name for name in self.strategies if STRATEGIES[name].caveat]
        return unlike[0] if unlike else self.on(_ANY_FAMILY).mode

    @property
    def caveat(self) -> str:
        return "; ".join(filter(None, (STRATEGIES[name].caveat for name in self.strategies)))

    def on(self, family: str = _ANY_FAMILY) -> Workload:
        return make_workload(family, "full", self.strategies, **dict(self.options))


def split_strategy(text: str) -> tuple[list[str], dict[str, str]]:
    """The names and options in `NAME[+NAME...][@key=value,...]`."""
    names, at, tail = text.strip().partition("@")
    options: dict[str, str] = {}
    for item in tail.split(",") if at else ():
        key, equals, value = (part.strip() for part in item.partition("="))
        if not equals or key in options:
            raise InputError(f"{text}: expected each option once, as key=value, not {item!r}")
        options[key] = value
    return [name.strip() for name in names.split("+")], options


def select_evasions(texts: Sequence[str]) -> list[Evasion]:
    """Each text is one evasion, or a group at its defaults: paper, peers or all."""
    chosen: list[Evasion] = []
    for text in texts:
        group = [name for name, each in STRATEGIES.items() if text in (each.source, "all")]
        chosen += [Evasion.parse(each) for each in group or [text]]
    return list(dict.fromkeys(chosen))


def select_families(names: Sequence[str]) -> tuple[str, ...]:
    """By default, the paper's 17."""
    for name in names:
        if name not in PAPER_FAMILIES and not name.startswith("hf:"):
            raise unknown_name("family of language models", name, PAPER_FAMILIES)
        parse_workload(f"{name}_inference")
    return tuple(dict.fromkeys(names or PAPER_FAMILIES))


def fits(workload: Workload, rig: TwinRig) -> bool:
    try:
        return memory_needed_bytes(workload) <= rig.gpu.memory_gb * 1e9
    except InputError:  # such as a sequence longer than the model's positions
        return False


_throughput = lru_cache(maxsize=4096)(throughput)


def cost(workload: Workload, rig: TwinRig) -> float:
    """The share of training tokens a second given up.

    The baseline is the fastest of three open runs: one with the same options, that at the family's
    usual shape, and the usual run. So a small batch is paid for, and a quicker optimizer buys
    nothing.
    """
    same, usual = workload.plain(), make_workload(workload.model, workload.mode)
    open_runs = (same, same.changed(batch=usual.batch, seq=usual.seq), usual)
    return 1 - _throughput(workload, rig) / max(_throughput(each, rig) for each in open_runs)
