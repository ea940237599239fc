"""Two real H100 profiler traces, and what the twin predicts for their kernels."""

from tracecap.twin import load_twin_rig
from tracecap.twin.roofline import kernel_costs
from tracecap.workloads.profiler import read_profile

TRACES = {
    "Qwen1.5-0.5B (calibration)": "h100_qwen1.5-0.5b_forward.json.gz",
    "TimeSformer (held out)": "h100_timesformer_forward.json.gz",
}


def compare(path):
    """Measured and predicted seconds, and the kind, of each kernel with known shapes."""
    timeline = read_profile(path)
    known = timeline.kernels.bytes > 0
    predicted_s = kernel_costs(timeline.kernels[known], load_twin_rig("twin-h100").gpu).duration_s
    return timeline.duration_s[known], predicted_s, timeline.kernels.kind[known], len(known)
