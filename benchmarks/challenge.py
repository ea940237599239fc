"""How often a challenge is found on the twin, and how often a wrong nonce is."""

import numpy as np

from benchmarks.timing import print_table
from tracecap.checks.challenge.pattern import Challenge, find_challenge
from tracecap.checks.challenge.play import rehearse
from tracecap.twin import load_twin_rig

RUNS = 5
WRONG_NONCES = 20
SENSORS = {
    "AC probe": ("twin-h200", 0.25),
    "DC meter": ("twin-h200-meter", 0.25),
    "NVML, 10 Hz": ("twin-h200-nvml", 0.25),
}
WORKLOADS = ("idle", "llama8b_serve", "llama8b_inference", "llama8b_training_full")


def main() -> None:
    rows, wrong = [], []
    for sensor, (rig, step_s) in SENSORS.items():
        cells = []
        for workload in WORKLOADS:
            results = []
            for seed in range(RUNS):
                challenge = Challenge(f"benchmark {sensor} {workload} {seed}", step_s=step_s)
                trace = rehearse(challenge, load_twin_rig(rig), workload, seed)
                results.append(find_challenge(trace, challenge))
            wrong += [
                find_challenge(trace, Challenge(f"wrong nonce {len(wrong) + number}"))
                for number in range(WRONG_NONCES)
            ]
            worst = max(result.false_match_probability for result in results)
            cells.append(f"{sum(result.found for result in results)} of {RUNS} ({worst:.0e})")
        rows.append([sensor, *cells])
    print("Found (and the highest false-match bound), by the work that fills the rests:")
    print_table(["Sensor", *WORKLOADS], rows)
    bounds = np.array([result.false_match_probability for result in wrong])
    found = sum(result.found for result in wrong)
    print(f"Wrong nonces: {found} of {len(wrong)} found; lowest bound {bounds.min():.2g}")


if __name__ == "__main__":
    main()
