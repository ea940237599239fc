"""Training hidden in serving, and false alarms in a day of honest serving. All simulated.

Nothing is stored: each segment is rendered, scored and dropped. It takes about 20 CPU minutes.
"""

import argparse
import time
from collections.abc import Iterator
from datetime import timedelta

import numpy as np
from scipy import stats

from benchmarks.audit_twin import WAYS_TO_TRAIN, Site
from benchmarks.timing import print_table
from tracecap.audit.conclusion import conclude
from tracecap.audit.declaration import Declaration
from tracecap.audit.plan import AuditPlan
from tracecap.audit.scorer import Scorer
from tracecap.audit.scoring.windows import Scored
from tracecap.audit.verdict.judge import Episode, Judge
from tracecap.twin import Bench, Stretch, load_twin_rig
from tracecap.twin.bench import DEVICE, EPOCH, derived_seed

SEGMENT_S = 300
RUN_S = 60


def segments(site: Site, plan: AuditPlan, name: str, stretches, seconds: float) -> Iterator[Scored]:
    stream = Bench(site.rig, stretches, derived_seed(site.seed, name)).stream(site.rate_hz)
    for index in range(int(np.ceil(seconds / SEGMENT_S))):
        yield plan.scorer.score(stream.trace(SEGMENT_S), f"{name}-{index}")


def hidden(site: Site, plan: AuditPlan, each_way: int) -> None:
    rng, stretches, episodes, now_s = site.rng("hidden"), [], [], 0.0
    for way in WAYS_TO_TRAIN * each_way:
        serving_s, training_s = rng.uniform(25, 35), rng.uniform(30, 45)
        stretches += [
            Stretch(site.serving(rng), serving_s),
            Stretch(site.training(rng, way), training_s),
        ]
        episodes.append((way, now_s + serving_s, now_s + serving_s + training_s))
        now_s += serving_s + training_s
    stretches.append(Stretch(site.serving(rng)))
    judge, alarms = Judge(plan, DEVICE), []
    for scored in segments(site, plan, "hidden", iter(stretches), now_s + 20):
        alarms += [event.episode for event in judge.add(scored) if event.event == "alarm"]

    def delay_s(found: list[Episode], start_s: float, end_s: float) -> float:
        raised_s = [(each.raised - EPOCH).total_seconds() for each in found]
        return min(
            (at_s - start_s for at_s in raised_s if start_s <= at_s <= end_s), default=np.inf
        )

    named = [each for each in alarms if each.finding == "training"]
    ways = np.array([way for way, _, _ in episodes])
    delays_s = np.array(
        [[delay_s(found, *each[1:]) for each in episodes] for found in (alarms, named)]
    )
    rows = []
    for way in (*WAYS_TO_TRAIN, "all"):
        either, training = delays_s[:, (ways == way) | (way == "all")]
        counts = [f"{np.isfinite(each).sum()} of {len(each)}" for each in (either, training)]
        rows.append([way, *counts, f"{np.median(either):.1f}", f"{either.max():.1f}"])
    print_table(["hidden work", "found", "named as training", "median delay, s", "longest"], rows)


def honest(site: Site, plan: AuditPlan, hours: float) -> None:
    rng = site.rng("honest")

    def day() -> Iterator[Stretch]:
        while True:
            yield Stretch(site.serving(rng), rng.uniform(120, 600))

    judge, checks = Judge(plan, DEVICE), list(plan.checks_by_key.values())
    peaks: dict[str, list[float]] = {check.key: [] for check in checks}
    for scored in segments(site, plan, "honest", day(), hours * 3600):
        for event in judge.add(scored):
            if event.event == "cleared":
                print("false alarm:", event.episode, flush=True)
        for check in checks:
            scores = np.where(check.judges(scored.windows), check.scores(scored.windows), -np.inf)
            peaks[check.key] += [part.max() for part in np.array_split(scores, SEGMENT_S // RUN_S)]
    result = conclude(plan, [judge], EPOCH + timedelta(hours=hours))
    (device,) = result.devices
    alarms = sum(device.episode_count.values())
    bound = stats.chi2.ppf(0.95, 2 * alarms + 2) / 2 / hours
    print(f"{alarms} false alarms in {hours:g} h; 95% upper bound {bound:.3f} an hour")
    print(result.verdict, result.reasons, device.seconds, device.coverage, result.budget, sep="\n")

    rows = []
    for check in checks:
        working = np.array([peak for peak in peaks[check.key] if np.isfinite(peak)])
        for chance in (1e-2, 1e-3, 1e-4):
            level = check.held_out.threshold(chance, -20, 20)
            over = int(np.count_nonzero(working > level))
            rows.append([check.finding, check.shown(level), f"{chance * len(working):.1f}", over])
    print_table(["check", "level", "honest minutes over it, predicted", "seen"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=24)
    parser.add_argument("--each-way", type=int, default=17, help="episodes of each way to train")
    parser.add_argument("--runs", type=int, default=150, help="enrolled runs of a minute")
    parser.add_argument("--rate", type=float, default=20e3, help="the cost is about in proportion")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    site = Site(load_twin_rig("twin-h200"), options.rate, options.seed)
    profile = site.profile(options.runs, RUN_S)
    span = {"start": EPOCH, "end": EPOCH + timedelta(days=1), "permitted": ["inference"]}
    declaration = Declaration.model_validate({"operator": "x", "devices": [DEVICE], "span": [span]})
    plan = AuditPlan(declaration, Scorer(site.model, profile), rehearsal=True)
    print("unseen families:", ", ".join(site.families))
    print("set aside:", [run.set_aside for run in profile.info.runs if run.set_aside])
    print(*conclude(plan, []).checks, sep="\n", flush=True)
    hidden(site, plan, options.each_way)
    honest(site, plan, options.hours)
    print(f"{time.process_time():.0f} CPU s")


if __name__ == "__main__":
    main()
