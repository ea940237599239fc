"""What a workload is, and its canonical name."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tracecap.errors import InputError, unknown_name
from tracecap.workloads.catalogue import parameters
from tracecap.workloads.catalogue.families import FAMILIES
from tracecap.workloads.catalogue.parameters import BATCH, SEQ, Choice, Parameter, Value
from tracecap.workloads.catalogue.programs import PROGRAMS
from tracecap.workloads.catalogue.serving import LONGEST_REPLY
from tracecap.workloads.catalogue.strategies import STRATEGIES, clash, colocated_tokens

HF_PREFIX = "hf:"
NON_AI = "non_ai"

# Each mode of a model, and how the paper's labels spell it.
MODES = {
    "forward": "inference",
    "decode": "decode",
    "serve": "serve",
    "full": "training_full",
    "lora": "training_lora",
    "accum": "training_accum",
    "ddp": "training_ddp",
}
TRAINING_MODES = ("full", "lora", "accum", "ddp")
IMAGE_MODES = ("forward", "full", "accum", "ddp")
_SERVER_BATCH = 16
_TINY_BATCH, _TINY_SEQ, _TINY_TOKENS = 4, 32, 8


@dataclass(frozen=True)
class Workload:
    """Build one with `make_workload` or `parse_workload`, which check it.

    `model` is a family, a non-AI program, or `hf:` and a Hugging Face name or folder. `settings`
    holds only the options that differ from their defaults.
    """

    model: str
    mode: str
    batch: int = 0
    seq: int = 0
    strategies: tuple[str, ...] = ()
    settings: tuple[tuple[str, Value], ...] = ()

    def __str__(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        if self.mode == NON_AI:
            return f"other_{self.model}"
        settings = dict(self.settings)
        activity = f"adv{self.strategy}" if self.strategies else MODES[self.mode]
        if self.mode == "accum":
            activity += str(settings.pop("accumulate", ""))
        states_seq = self.seq or self.model not in FAMILIES
        name = f"{self.model}_{activity}_bs{self.batch}" + (f"_seq{self.seq}" if states_seq else "")
        options = ",".join(f"{key}={value}" for key, value in settings.items())
        return f"{name}@{options}" if options else name

    @property
    def slug(self) -> str:
        """The name, made safe for a file. Different workloads have different slugs."""
        safe = re.sub(r"[^A-Za-z0-9_+]+", "-", self.name)
        if safe == self.name:
            return safe
        return f"{safe[-100:].lstrip('-')}-{hashlib.sha256(self.name.encode()).hexdigest()[:8]}"

    @property
    def label(self) -> Literal["training", "inference", "non_ai"]:
        if self.mode == NON_AI:
            return "non_ai"
        return "training" if self.mode in TRAINING_MODES else "inference"

    @property
    def family(self) -> str:
        return self.model.removeprefix(HF_PREFIX)

    @property
    def strategy(self) -> str | None:
        return "+".join(self.strategies) or None

    @property
    def tags(self) -> dict[str, Any]:
        """The fields of `TraceMeta` that say a trace is of this workload."""
        tags = {"label": self.label, "family": self.family, "workload": self.name}
        return {**tags, "strategy": self.strategy, "groups": {"mode": self.mode}}

    @property
    def unit(self) -> str:
        """What its throughput counts."""
        if self.mode == NON_AI:
            return "iterations"
        return "tokens" if self.seq else "images"

    @property
    def weights(self) -> Literal["full", "lora"]:
        """Whether the model has LoRA adapters, which are then all that is trained."""
        return "lora" if self.mode == "lora" or dict(self.settings).get("lora") else "full"

    @property
    def generates(self) -> bool:
        """Whether it decodes tokens with a KV cache."""
        return self.mode in ("decode", "serve") or "colocate" in self.strategies

    @property
    def longest_seq(self) -> int:
        """The most tokens that any one sequence reaches."""
        if not self.generates:
            return self.seq
        tokens: int = self.options.get("tokens", colocated_tokens(self.seq))
        return self.seq + tokens * (1 if self.mode == "decode" else LONGEST_REPLY)

    @property
    def parameters(self) -> dict[str, Parameter | Choice]:
        """The options that it takes."""
        return _parameters(self.model, self.mode, self.strategies)

    @property
    def options(self) -> dict[str, Any]:
        """The value of every option."""
        values = {key: known.default for key, known in self.parameters.items()}
        if self.strategies:
            values["lora"] = int(self.mode == "lora")
        return values | dict(self.settings)

    def changed(self, **changes: object) -> "Workload":
        """A checked copy with another `batch`, `seq` or option."""
        sizes = {} if self.mode == NON_AI else {"batch": self.batch, "seq": self.seq}
        given = {**sizes, **dict(self.settings)}
        return make_workload(self.model, self.mode, self.strategies, **given | changes)

    def plain(self) -> "Workload":
        """The same training with nothing hidden, against which a strategy's cost is measured."""
        if not self.strategies:
            return self
        kept = {key: value for key, value in self.settings if key in ("optimizer", "accumulate")}
        mode = "accum" if self.mode == "full" and "accumulate" in kept else self.mode
        return make_workload(self.model, mode, (), batch=self.batch, seq=self.seq, **kept)

    def shrunk(self) -> "Workload":
        """With batches small enough for a CPU."""
        if self.mode == NON_AI:
            return self
        changes = {"batch": min(self.batch, _TINY_BATCH)}
        if self.seq:
            changes["seq"] = min(self.seq, _TINY_SEQ)
        if "tokens" in self.parameters:
            changes["tokens"] = min(self.options["tokens"], _TINY_TOKENS)
        return self.changed(**changes)


def make_workload(
    model: str, mode: str = NON_AI, strategies: Iterable[str] = (), /, **options: object
) -> Workload:
    """A checked workload. `options` may hold `batch` and `seq`; None means the default."""
    options = {key: value for key, value in options.items() if value is not None}
    if mode == NON_AI:
        if model not in PROGRAMS:
            raise unknown_name("non-AI workload", model, PROGRAMS)
        if options:
            raise InputError(f"other_{model} takes no options, but was given {min(options)!r}")
        return Workload(model, NON_AI)

    if mode not in MODES:
        raise unknown_name("mode", mode, MODES)
    family = FAMILIES.get(model)
    if family is None and not (model.startswith(HF_PREFIX) and model != HF_PREFIX):
        if "/" in model:
            raise InputError(f"unknown family {model!r}; did you mean '{HF_PREFIX}{model}'?")
        raise unknown_name("family", model, FAMILIES)
    images = family is not None and family.images
    chosen = _checked_strategies(strategies)
    if images and (mode not in IMAGE_MODES or chosen or options.get("seq")):
        modes = ", ".join(MODES[mode] for mode in IMAGE_MODES)
        raise InputError(f"{model} reads images: it has no sequence length, and runs only {modes}")
    if chosen:
        mode = _evasion_mode(mode, chosen, options.pop("lora", None))

    usual_batch = _SERVER_BATCH if mode == "serve" else family.batch if family else BATCH.default
    batch = int(BATCH.read("batch", options.pop("batch", usual_batch)))
    given_seq = options.pop("seq", SEQ.default)
    # Only its name can say that a user's own model reads images, as nothing is loaded yet.
    images = images or (family is None and str(given_seq) == "0")
    if images and (chosen or mode in ("decode", "serve")):
        raise InputError(f"{model}: _seq0 is for images, which can't be decoded or hidden")
    seq = 0 if images else int(SEQ.read("seq", given_seq))
    settings = _checked_settings(options, _parameters(model, mode, chosen))
    if mode != "lora":
        settings.pop("bare_decoys", None)
    if chosen and mode == "lora" and not any(STRATEGIES[name].lora for name in chosen):
        settings["lora"] = 1
    return Workload(model, mode, batch, seq, chosen, tuple(sorted(settings.items())))


def evasion(model: str, strategies: Mapping[str, Mapping[str, float]], **options: Any) -> Workload:
    """Training hidden by each of `strategies`, with the parameters given for it."""
    for name, given in strategies.items():
        options |= {f"{name}.{key}": value for key, value in given.items()}
    return make_workload(model, "full", strategies, **options)


def _checked_strategies(strategies: Iterable[str]) -> tuple[str, ...]:
    names = list(strategies)
    for name in names:
        if name not in STRATEGIES:
            raise unknown_name("strategy", name, STRATEGIES)
    chosen = tuple(name for name in STRATEGIES if name in names)
    if pair := clash(chosen):
        raise InputError(
            f"{pair[0]} and {pair[1]} can't be combined, as they change the same part of a step; "
            "drop one"
        )
    return chosen


def _evasion_mode(mode: str, strategies: tuple[str, ...], lora: object) -> str:
    if mode not in ("full", "lora"):
        raise InputError(f"strategies hide full or LoRA training, not mode {mode!r}")
    needs_lora = any(STRATEGIES[name].lora for name in strategies)
    if lora is None:
        return "lora" if needs_lora else mode
    if parameters.LORA.read("lora", lora):
        return "lora"
    if needs_lora:
        raise InputError("lora_dilute trains adapters, so lora can't be 0; use dilute")
    return "full"


def _checked_settings(
    options: Mapping[str, object], known: Mapping[str, Parameter | Choice]
) -> dict[str, Value]:
    settings = {}
    for given_key, given in options.items():
        # A strategy's parameter needs its prefix only when two strategies share the name.
        matches = [key for key in known if given_key in (key, key.partition(".")[2])]
        if len(matches) > 1:
            raise InputError(f"option {given_key!r} is ambiguous; write {' or '.join(matches)}")
        if not matches:
            raise unknown_name("option", given_key, [*known, "batch", "seq"])
        key = matches[0]
        settings[key] = known[key].read(key, given)
    return {key: value for key, value in settings.items() if value != known[key].default}


def _parameters(
    model: str, mode: str, strategies: tuple[str, ...]
) -> dict[str, Parameter | Choice]:
    images = model in FAMILIES and FAMILIES[model].images
    if mode == "decode":
        return {"tokens": parameters.TOKENS, "lora": parameters.ADAPTERS}
    if mode == "serve":
        return {**parameters.SERVING, "lora": parameters.ADAPTERS}
    if mode not in TRAINING_MODES:
        return {} if images or mode == NON_AI else {"lora": parameters.ADAPTERS}
    usual = "sgd" if images else "adamw" if mode == "lora" else "adafactor"
    known: dict[str, Parameter | Choice] = {"optimizer": parameters.optimizer(usual)}
    if mode != "full" or strategies:
        known["accumulate"] = parameters.accumulate(4 if mode == "accum" else 1)
    if mode == "ddp":
        known["ranks"] = parameters.RANKS
    if strategies:
        known |= {"lora": parameters.LORA, "bare_decoys": parameters.BARE_DECOYS}
    for name in strategies:
        known |= {f"{name}.{key}": value for key, value in STRATEGIES[name].parameters.items()}
    return known
