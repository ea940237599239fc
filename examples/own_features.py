"""Fit a model on features of your own: a function from a window to named numbers."""

import numpy as np

import tracecap


def rhythm(window):
    values = np.asarray(window)
    frequencies_hz, density = window.spectrum(segment_s=1)
    return {
        "crest_factor": np.abs(values - values.mean()).max() / values.std(),
        "strongest_hz": frequencies_hz[density.argmax()],
        "share_below_10_hz": density[frequencies_hz < 10].sum() / density.sum(),
    }


if __name__ == "__main__":
    bench = {"rate_hz": 10_000, "duration_s": 2}
    traces = tracecap.simulate(["qwen*_inference*", "qwen*_training_full*"], captures=2, **bench)

    table = tracecap.window_features(traces, feature_set=rhythm)
    print(table[["label", "crest_factor", "strongest_hz"]][:3])

    tracecap.train(traces, feature_set=rhythm, output="rhythm.model")
    # The file holds no code, so the function is given again.
    model = tracecap.load_model("rhythm.model", feature_set=rhythm)
    (unseen,) = tracecap.simulate("llama8b_training_full", **bench)
    print(tracecap.classify(unseen, model))
