"""The trace file, intact and damaged."""

import hashlib
import json

import h5py
import numpy as np
import pytest

from tests.datasets.files import CODES, VOLTS, WATTS
from tracecap.datasets.store.trace_file import TraceWriter, open_trace_file, write_traces
from tracecap.errors import InputError
from tracecap.trace import Trace, TraceMeta

PROBE = Trace(CODES, TraceMeta(origin="measured", rate_hz=1e6, scale=0.02, offset=-0.25, unit="V"))
LOG = Trace(WATTS, TraceMeta(origin="measured", name="nvml", auxiliary=True), np.arange(60) ** 1.1)


@pytest.fixture
def path(tmp_path):
    write_traces(tmp_path / "a.h5", [PROBE, LOG])
    return tmp_path / "a.h5"


def test_a_trace_comes_back_as_it_went_in(path):
    probe, log = open_trace_file(path).traces
    assert (probe.meta, log.meta, probe.samples.dtype) == (PROBE.meta, LOG.meta, np.int16)
    np.testing.assert_allclose(probe.values(), VOLTS)
    np.testing.assert_array_equal(log.times(), LOG.times())


def test_plain_h5py_reads_and_checks_it(path):
    with h5py.File(path) as file:
        header = bytes(file["header"][()])
        assert hashlib.sha256(header).hexdigest().encode() == file.attrs["sha256"]
        stated = json.loads(header)["channels"][0]["samples"]["sha256"]
        assert hashlib.sha256(file["channels/0/samples"][:].tobytes()).hexdigest() == stated


def test_the_digest_does_not_depend_on_how_the_samples_arrived(path, tmp_path):
    with TraceWriter(tmp_path) as writer:
        channel = writer.add_channel(PROBE.meta, ">i2")
        for block in np.array_split(CODES.astype(">i2"), 7):
            channel.append(block)
        writer.add_trace(LOG)
        assert writer.commit(tmp_path / "b.h5") == open_trace_file(path).digest


def test_a_failed_write_leaves_nothing(tmp_path):
    with pytest.raises(InputError, match="not finite"):
        write_traces(tmp_path / "a.h5", [Trace(np.array([1, np.inf]), PROBE.meta)])
    assert not list(tmp_path.iterdir())


def _change_a_sample(file):
    file["channels/0/samples"][5] += 1


def _change_a_time(file):
    file["channels/1/times_s"][5] += 1e-3


def _change_the_header(file):
    file["header"][()] = bytes(file["header"][()]).replace(b"1000000.0", b"2000000.0")


def _drop_samples(file):
    file["channels/0/samples"].resize((30,))


def _link_elsewhere(file):
    del file["channels/0/samples"]
    file["channels/0/samples"] = h5py.ExternalLink("b.h5", "channels/0/samples")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (_change_a_sample, "does not match its SHA-256"),
        (_change_a_time, "does not match its SHA-256"),
        (_change_the_header, "does not match its SHA-256"),
        (_drop_samples, "differ from the header"),
        (_link_elsewhere, "is a link"),
        (lambda file: file.attrs.modify("format_version", 2), "newer than this release"),
        (lambda file: file.attrs.pop("format"), "neither a tracecap trace nor"),
    ],
)
def test_a_changed_or_newer_file_is_refused(change, cause, cli, path):
    with h5py.File(path, "r+") as file:
        change(file)
    for command in (["info", path], ["import", path, "-o", path.parent / "corpus"]):
        message = cli.refuses(*command)
        assert str(path) in message
        assert cause in message
