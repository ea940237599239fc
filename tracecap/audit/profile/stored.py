"""A profile: windows of the declared work, and how far its held-out runs lay from the rest."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tracecap.arrayfile import ArrayFormat, checked, prefixed, under
from tracecap.audit.declaration import Classes
from tracecap.audit.policy import Policy
from tracecap.audit.profile.distance import Distance, feature_vectors_of, thinning
from tracecap.audit.scoring.activity import IdleRule
from tracecap.classifiers.model import level_unit
from tracecap.features.analysis import Analysis
from tracecap.features.extract import WindowFeatures
from tracecap.trace import Coupling, Origin, Record, Sensor, TraceMeta

FORMAT = ArrayFormat("profile", 1)


class Setup(Record):
    """What must agree before two recordings can be compared."""

    rig: str | None
    sensor: Sensor
    coupling: Coupling
    unit: str

    @classmethod
    def of(cls, meta: TraceMeta) -> Self:
        unit = level_unit(meta.unit)
        return cls(rig=meta.rig, sensor=meta.sensor, coupling=meta.coupling, unit=unit)

    def difference(self, other: "Setup") -> str | None:
        for name, ours in self:
            if (theirs := getattr(other, name)) != ours:
                return f"its {name} is {theirs or 'unnamed'}, not {ours or 'unnamed'}"
        return None


class EnrolledRun(Record):
    name: str
    run: str | None
    windows: int = Field(gt=0)
    peak: float = Field(gt=0)
    """Its greatest distance from the other runs, in typical distances."""
    set_aside: str | None = None
    """Why screening kept it out of the profile."""


class ProfileInfo(Record):
    classes: Classes = Field(min_length=1)
    analysis: Analysis
    setup: Setup
    origins: tuple[Origin, ...] = Field(min_length=1)
    idle: IdleRule
    longest_quiet_s: float = Field(ge=0)
    typical_distance: float = Field(gt=0)
    independent_runs: bool
    screened_by_model: bool
    corpus_digest: str
    runs: tuple[EnrolledRun, ...] = Field(min_length=2)


@dataclass(frozen=True, eq=False)
class Profile:
    info: ProfileInfo
    windows: WindowFeatures
    """Every working window of every run, in order, so that any model can be tried on them."""

    @cached_property
    def owners(self) -> NDArray[np.intp]:
        counts = [run.windows for run in self.info.runs]
        return np.repeat(np.arange(len(counts)), counts)

    @cached_property
    def kept(self) -> NDArray[np.bool_]:
        return np.array([run.set_aside is None for run in self.info.runs])

    def distance(self, policy: Policy) -> Distance:
        """From the windows of the runs that screening kept."""
        known = feature_vectors_of(
            self.windows, self.info.analysis, self.info.idle.by_level, policy
        )
        known = known[self.kept[self.owners]]
        return Distance(known[thinning(len(known), policy)], policy)

    def summary(self) -> dict[str, Any]:
        """What `tracecap info --json` prints."""
        info = self.info
        set_aside = [run for run in info.runs if run.set_aside]
        return {
            **info.model_dump(mode="json", exclude={"runs"}),
            "runs": len(info.runs),
            "working_s": len(self.windows) * info.analysis.hop_s,
            "set_aside": [{"name": run.name, "reason": run.set_aside} for run in set_aside],
        }

    def __repr__(self) -> str:
        return f"<Profile of {' and '.join(self.info.classes)}, from {len(self.info.runs)} runs>"

    def mismatch(self, meta: TraceMeta) -> str | None:
        if meta.origin == "measured" and "simulated" in self.info.origins:
            return "it is measured, and the profile was enrolled on simulated traces"
        return self.info.setup.difference(Setup.of(meta))


def save_profile(profile: Profile, path: Path) -> None:
    FORMAT.write(path, profile.info, prefixed("windows", profile.windows.arrays()))


def load_profile(path: Path) -> Profile:
    """It may come from anyone: nothing in it is run, and all is checked."""
    info, arrays = FORMAT.read(path, ProfileInfo)
    count, stored = sum(run.windows for run in info.runs), under("windows", arrays)
    try:
        columns = [
            checked(stored, name, "f", count) for name in ("start_s", "end_s", "mean", "rms")
        ]
        columns.append(checked(stored, "values", "f", count, len(info.analysis.features.names)))
        windows = WindowFeatures(*columns)
        if all(run.set_aside for run in info.runs) or windows.rms.min() < 0:
            raise ValueError("it holds no usable run")
    except ValueError as error:
        raise FORMAT.damaged(path, error) from error
    return Profile(info, windows)


def is_profile_file(path: Path) -> bool:
    return FORMAT.matches(path)
