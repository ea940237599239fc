"""Test a scikit-learn classifier of your own on model families that it has not seen."""

from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tracecap


def linear():
    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))


if __name__ == "__main__":
    bench = {"rate_hz": 10_000, "duration_s": 2}
    workloads = ["qwen*_inference*", "qwen*_training_full*", "yi9b_inference", "yi9b_training_full"]
    traces = tracecap.simulate(workloads, captures=2, **bench)

    figures = tracecap.evaluate(traces, classifier=linear)
    print(f"accuracy {figures['accuracy']:.2f} on {figures['traces']} simulated traces, by family")

    tracecap.train(traces, classifier=linear, output="linear.model")
    (unseen,) = tracecap.simulate("llama8b_training_full", **bench)
    print(tracecap.classify(unseen, "linear.model"))
