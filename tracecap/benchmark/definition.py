"""What the benchmark runs, and the digest that stands for it."""

import hashlib
import json
from pathlib import Path
from typing import Literal

from tracecap.config import find_setup, load_toml, read_toml
from tracecap.datasets.splits import FOLDS
from tracecap.trace import Record
from tracecap.twin.bench import PHYSICS_VERSION
from tracecap.workloads import Workload, parse_workload

PATH = Path(__file__).with_name("definition.toml")

Form = Literal["quick", "full"]


class Definition(Record):
    name: str
    version: int
    rig: str
    rate_hz: float
    duration_s: float
    seed: int
    captures: dict[Form, int]
    """Of each workload."""
    classifiers: tuple[str, ...]
    """Those of the standard detectors."""
    families: tuple[str, ...]
    workloads: dict[str, tuple[str, ...]]

    def kinds(self) -> dict[Workload, str]:
        """Every workload, in order, and its kind."""
        return {
            parse_workload(name.format(family=family)): kind
            for kind, names in self.workloads.items()
            for name in names
            for family in self.families
        }

    def sha256(self) -> str:
        """Also of what it leaves to others: the physics, the rig, batch sizes and the folds."""
        rig, names = read_toml(find_setup(self.rig)), [each.name for each in self.kinds()]
        return sha256_of([self.model_dump(), PHYSICS_VERSION, rig, names, FOLDS])


def load_definition() -> Definition:
    return load_toml(PATH, Definition)


def sha256_of(document: object) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()
