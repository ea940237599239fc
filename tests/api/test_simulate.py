from datetime import UTC, datetime

import numpy as np
import pytest

from tracecap.api.simulate import simulate
from tracecap.errors import InputError

WORKLOADS = ["qwen4b_training_lora_bs8_seq512", "other_sort"]


@pytest.mark.parametrize(
    "options",
    [{"rate_hz": 20e3, "duration_s": 0.5}, {"setup": "twin-h200-nvml", "duration_s": 61}],
    ids=["probe", "nvml"],
)
def test_traces_in_memory_are_those_that_the_command_stores(cli, options, tmp_path):
    held = simulate(WORKLOADS, start=datetime(2026, 3, 1, 9, tzinfo=UTC), **options)
    stored = simulate(WORKLOADS, start="2026-03-01T09:00:00Z", output=tmp_path, **options)
    assert [trace.meta.workload for trace in held] == WORKLOADS
    for one, other in zip(held, stored, strict=True):
        assert one.meta == other.meta
        assert one.samples.dtype == other.samples.dtype
        np.testing.assert_array_equal(one.values(), other.values())

    flags = {"rate_hz": "--rate", "duration_s": "--duration", "setup": "--setup"}
    same = [f"{flags[name]}={value}" for name, value in options.items()]
    same += [f"--workload={name}" for name in WORKLOADS]
    again = cli.json("simulate", *same, "--start", "2026-03-01T09:00:00Z", "-o", tmp_path)
    assert (again["kept"], again["paths"]) == (2, [trace.source for trace in stored])


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ({"rate_hz": 10e6}, "store them in a corpus with `output=...`"),
        ({"workload": []}, "`workload=` is empty"),
        ({"workload": 3}, "a name, or a list of names"),
        ({"workload": "other_idle", "campaign": "paper"}, "only one of `campaign=`"),
        ({"workload": "other_idle", "label": "training"}, "goes with `timeline=`"),
        ({"workload": "other_idle", "start": datetime(2026, 3, 1)}, "with its zone"),
        ({"workload": "other_idle", "duration": 1}, "did you mean 'duration_s'"),
        ({"timeline": "absent.json"}, "absent.json"),
    ],
)
def test_misuse_is_refused_with_the_remedy(arguments, remedy):
    with pytest.raises(InputError, match=remedy):
        simulate(**arguments)
