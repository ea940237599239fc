"""Write a way to hide training, see what it costs, and search its parameters against a model."""

import tracecap


def stutter(actions, context, pause_s, decoy_share):
    """Put a pause or a decoy between the backward pass and the update."""
    for action in actions:
        if action.op is tracecap.Op.UPDATE:
            is_decoy = context.rng.random() < decoy_share
            yield context.decoy() if is_decoy else context.pause(context.rng.uniform(0, pause_s))
        yield action


# On the command line: tracecap evade simulate --strategy examples/own_evasion.py:strategy -o hidden
strategy = tracecap.Strategy(
    stutter,
    {"pause_s": tracecap.Parameter(0.1, 0.01, 1), "decoy_share": tracecap.Parameter(0.5, 0, 1)},
)

if __name__ == "__main__":
    bench = {"rate_hz": 10_000, "duration_s": 2}
    alone_and_combined = [strategy, strategy.at(pause_s=0.3) + "dilute@decoys=2"]
    made = tracecap.simulate_evasions(
        "hidden", strategies=alone_and_combined, families="qwen4b", captures=1, **bench
    )
    for name, found in made["strategies"].items():
        print(f"{name} gives up {found['cost']:.0%} of the throughput")

    honest = tracecap.simulate(["qwen*_inference*", "qwen*_training_full*"], captures=2, **bench)
    search = tracecap.search_evasions(
        tracecap.train(honest), strategies=strategy, families="qwen4b", trials=6, captures=2, jobs=1
    )
    for each in search["winners"]:
        print(f"{each['strategy']}: cost {each['cost']:.0%}, detected {each['detected']:.0%}")
