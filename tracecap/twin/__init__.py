"""A physical twin of the bench: kernels -> board power -> supply -> sensor."""

from tracecap.twin.bench import Bench, Stretch, simulate_trace, throughput
from tracecap.twin.plays import Load
from tracecap.twin.rig import TwinRig, is_twin_rig, load_twin_rig
from tracecap.twin.stream import Stream
