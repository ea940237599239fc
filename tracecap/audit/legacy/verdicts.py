"""From window scores to verdicts, as policy 1 had it: votes, and an assumed tail."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence

import numpy as np
import scipy  # its slowest modules load only when they are called

from tracecap.audit.declaration import Classes, Declaration, Period
from tracecap.audit.legacy.checks import FirstCheck, checks_for, known_training_caught
from tracecap.audit.legacy.episodes import Hit, Tracker, VotedAlarm
from tracecap.audit.legacy.policy import FIRST
from tracecap.audit.legacy.scorer import FirstScorer
from tracecap.audit.scoring.activity import Activity
from tracecap.audit.scoring.detectors import EpisodeKind
from tracecap.audit.scoring.windows import Scored
from tracecap.audit.verdict import rules
from tracecap.audit.verdict.result import DeviceFigures, Figures, Remark
from tracecap.audit.verdict.tally import USES, Tally, Use

_SLACK = 1 + 1e-9


class _Device:
    def __init__(
        self,
        declaration: Declaration,
        name: str,
        scorer: FirstScorer,
        checks: dict[Classes, list[FirstCheck]],
    ) -> None:
        self.declaration, self.periods, self.scorer = declaration, declaration.periods[name], scorer
        self.checks, self.by_key = checks, {c.key: c for each in checks.values() for c in each}
        self.tally = Tally()
        self.alarms: list[VotedAlarm] = []
        self.episode_s: dict[EpisodeKind, float] = {}
        self.windows: Counter[str] = Counter()
        self.stretches: Counter[str] = Counter()
        self.trackers: dict[str, Tracker] = {}
        self.last = (0.0, 0.0)

    def add(self, scored: Scored) -> None:
        if not self.tally.note(scored, self.periods, FIRST):
            return
        windows, zero_s = scored.windows, scored.recording.start.timestamp()
        judged = {k: (c.judges(windows), c.scores(windows)) for k, c in self.by_key.items()}
        starts_s = [period.start_s for period in self.periods]
        for row, window in enumerate(windows):
            start_s, end_s = zero_s + window["start_s"], zero_s + window["end_s"]
            period = self.periods[max(bisect_right(starts_s, (start_s + end_s) / 2) - 1, 0)]
            least_s = FIRST.inside_share * (end_s - start_s)
            start_s, end_s = max(start_s, period.start_s), min(end_s, period.end_s)
            if end_s - start_s < least_s:
                continue
            unfamiliar = self._cover(window, start_s, end_s, period)
            for check in self.checks[period.permitted]:
                counts, score = (column[row] for column in judged[check.key])
                if counts or window["activity"] != Activity.EDGE:
                    self.windows[check.key] += int(counts)
                    over = score if counts and score > check.threshold else None
                    self._vote(check.key, over, start_s, end_s, unfamiliar)

    def _cover(self, window: np.void, start_s: float, end_s: float, period: Period) -> bool:
        """Whether the window counts as unfamiliar. Votes don't cross a gap or a span's end."""
        hop_s, checks = self.scorer.analysis.hop_s, self.checks[period.permitted]
        if not start_s - hop_s <= self.last[0] <= end_s or period.start_s != self.last[1]:
            self._file(*(tracker.unfinished() for tracker in self.trackers.values()))
            self.trackers = {}
        self.last = (end_s, period.start_s)
        has_profile = any(not check.classes for check in checks)
        unfamiliar = bool(window["unfamiliar"] and checks and not has_profile)
        use: Use = "unfamiliar" if unfamiliar else USES[window["activity"]]
        start_s = max(start_s, end_s - hop_s) if use in ("unfamiliar", "dead") else start_s
        self.tally.cover(self.declaration, self.periods, start_s, end_s, use, self.scorer.idle)
        if has_profile and window["activity"] == Activity.BUSY:
            self.tally.copied += float(window["distance"]) < FIRST.copy_distance
        return unfamiliar

    def _vote(
        self, key: str, over: float | None, start_s: float, end_s: float, unfamiliar: bool
    ) -> None:
        self.stretches[key] += key not in self.trackers
        tracker, middle_s = self.trackers.setdefault(key, Tracker(check=key)), (start_s + end_s) / 2
        hit = None
        if over is not None:
            hit = Hit(
                index=tracker.windows,
                from_s=middle_s if tracker.windows else start_s,
                to_s=middle_s,
                known_s=end_s,
                score=over,
                unfamiliar=unfamiliar,
            )
        self._file(tracker.step(hit)[1])

    def _file(self, *alarms: VotedAlarm | None, most: float = FIRST.most_episodes) -> None:
        for alarm in filter(None, alarms):
            finding, lasted_s = self.by_key[alarm.check].finding, alarm.end_s - alarm.start_s
            self.episode_s[finding] = self.episode_s.get(finding, 0.0) + lasted_s
            self.alarms.append(alarm)
            if len(self.alarms) > most:
                weakest = min(self.alarms, key=lambda a: a.peak - self.by_key[a.check].threshold)
                self.alarms.remove(weakest)

    def finish(self) -> float:
        """The p-value of its strongest episode. What a model has never seen supports nothing."""
        self._file(*(tracker.unfinished() for tracker in self.trackers.values()), most=math.inf)
        self.tally.compared = max(self.windows.values(), default=0)
        held_out = {key: self.by_key[key].held_out for key in self.stretches}
        runs = sum(each.runs_in(self.windows[k], self.stretches[k]) for k, each in held_out.items())
        familiar = (
            held_out[alarm.check].p_value(alarm.peak) * runs
            for alarm in self.alarms
            if alarm.unfamiliar_windows <= FIRST.most_unfamiliar_share * alarm.windows
        )
        return min([1.0, *familiar])


def _checks(
    declaration: Declaration, scorer: FirstScorer, budget: float
) -> dict[Classes, list[FirstCheck]]:
    """The budget is shared evenly among all the trials of all the checks."""
    found = {permitted: checks_for(permitted, scorer) for permitted in declaration.declared_s}
    hop_s, devices = scorer.analysis.hop_s, len(declaration.periods)
    trials = sum(
        check.held_out.runs_in(declaration.declared_s[permitted] / hop_s, devices)
        for permitted, checks in found.items()
        for check in checks
    )
    return {key: [c.with_p_value(budget / trials) for c in each] for key, each in found.items()}


def first_figures(
    declaration: Declaration,
    scorer: FirstScorer,
    budget: float,
    rehearsal: bool,
    scored: Sequence[Scored],
    remarks: Sequence[Remark],
) -> Figures:
    checks = _checks(declaration, scorer, budget)
    devices = {name: _Device(declaration, name, scorer, checks) for name in declaration.periods}
    for each in sorted(scored, key=lambda each: (each.recording.start, each.recording.name)):
        if device := devices.get(declaration.device_of(each.recording.device, "")):
            device.add(each)
    rates = scipy.stats.false_discovery_control([device.finish() for device in devices.values()])
    quiet_s, found = scorer.profile.info.longest_quiet_s if scorer.profile else 0.0, {}
    for (name, device), rate in zip(devices.items(), np.atleast_1d(rates), strict=True):
        tally, own = device.tally, [each for each in remarks if each.device == name]
        coverage = tally.watched.summary(
            device.periods, math.inf, declaration.longest_quiet_s, quiet_s, FIRST
        )
        against = rules.against(declaration, FIRST, tally, coverage, own, scorer.analysis.window_s)
        is_unclear = bool(device.alarms or list(against))
        verdict = rules.verdict(tally, rehearsal, rate <= budget * _SLACK, is_unclear)
        found[name] = DeviceFigures(
            verdict, coverage.declared_s, coverage.covered_s, device.episode_s, rate
        )
    caught = [known_training_caught(each, scorer) for each in checks.values()]
    least = min((share for share in caught if share is not None), default=None)
    shared = rules.against_all(FIRST, least, [each for each in remarks if each.device is None])
    return Figures(
        rules.overall([each.verdict for each in found.values()], bool(list(shared))),
        {origin for each in devices.values() for origin in each.tally.origins},
        {sensor for each in devices.values() for sensor in each.tally.sensors},
        found,
    )
