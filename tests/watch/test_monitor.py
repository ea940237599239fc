"""Whole watches of the twin's samples, played as fast as they are taken."""

import resource
from dataclasses import replace
from datetime import datetime
from itertools import chain, pairwise

import numpy as np
import pytest

from tests.watch.support import RATE_HZ, STREAM_HZ, ZERO_S, Played, blocks, hidden, honest, span_s
from tracecap.audit.terms import terms_of
from tracecap.capture.instrument import Block
from tracecap.datasets.store.trace_file import open_trace_file
from tracecap.errors import InputError, TracecapWarning
from tracecap.signing.chain import ChainWriter
from tracecap.signing.digests import EvidenceError
from tracecap.signing.terms import SignedTerms
from tracecap.trace import Gap
from tracecap.watch.auditor import Auditor
from tracecap.watch.sources.rig import without_filler


def test_an_honest_stream_is_cleared_as_an_offline_audit_clears_it(site):
    outcome = site.declare(24.8).watch(Played(blocks(honest())))
    assert (outcome.result.verdict, outcome.result.covered_share) == ("consistent", 1.0)
    site.assert_equals_offline(outcome.result)
    segments = site.segments()
    assert [each.duration_s for each in segments] == pytest.approx([8, 8, 8.8])
    assert {each.rate_hz for each in segments} == {RATE_HZ}
    assert site.chain().closed
    assert site.chain().head == outcome.head
    assert not site.events("gap") + site.events("alarm")


def test_a_watch_commits_its_chain_to_terms_and_is_held_to_them(site):
    stricter = terms_of(replace(site.declare(24.8).plan(), budget=0.01))
    terms = SignedTerms(terms=stricter).signed("auditor", site.key)
    with pytest.warns(TracecapWarning, match="other terms"):
        result = site.watch(Played(blocks(honest())), terms=terms).result
    assert (result.verdict, result.reason_codes[-1]) == ("inconclusive", "other_terms")
    assert site.chain().terms == terms
    assert site.offline().terms == result.terms


def test_training_raises_an_alarm_long_before_its_segment_is_due(site):
    outcome = site.declare(30).watch(Played(blocks(hidden())), segment_s=60)
    assert outcome.result.verdict == "violation"
    site.assert_equals_offline(outcome.result)
    (alarm,) = site.signed("alarm")
    assert (alarm["finding"], span_s(alarm)[0]) == ("training", pytest.approx(5, abs=1.5))
    assert span_s(site.events("segment")[0])[1] < 10
    assert span_s(site.events("cleared")[0])[1] == pytest.approx(21, abs=1.5)
    assert site.events("verdict")[-1]["verdict"] == "violation"

    clip = open_trace_file(site.folder / site.events("clip")[0]["file"]).trace(0)
    start_s = clip.meta.start.timestamp() - ZERO_S
    raised_s = datetime.fromisoformat(alarm["raised"]).timestamp() - ZERO_S
    assert start_s < 5 < raised_s <= start_s + clip.duration_s
    first = round(start_s * STREAM_HZ)
    assert np.array_equal(clip.samples[:], hidden().samples[first : first + len(clip)])


def test_the_budget_holds_and_the_evidence_of_an_alarm_outlasts_later_segments(site):
    budget_bytes, used = 4_000_000, []
    site.declare(81)

    def measure(_):
        used.append(sum(each.stat().st_size for each in site.folder.glob("*/*")))

    outcome = site.watch(
        Played(blocks(hidden(56, training_s=20))),
        budget_bytes=budget_bytes,
        segment_s=4,
        on_event=measure,
    )
    report = site.chain()
    assert outcome.pruned == len(report.pruned) > 0
    assert max(used) < budget_bytes - 2_400_000  # set aside for undecimated samples
    assert (site.folder / site.events("alarm")[0]["recording"]).exists()
    assert outcome.result.covered_share > 0.99
    offline = site.offline()
    assert offline.covered_share < 0.9
    assert offline.verdict == outcome.result.verdict == "violation"


def test_a_budget_that_cannot_hold_the_stream_is_refused_with_one_that_can(site):
    with pytest.raises(InputError, match=r"too small for this stream, which needs 3\.\d MB"):
        site.declare(24).watch(Played(blocks(honest())), budget_bytes=10**6, segment_s=4)


def test_faults_and_overruns_are_gaps_on_record_and_filler_is_never_stored(site, monkeypatch):
    trace, lost = honest(), Gap(start_s=5.25, end_s=5.5, reason="overrun")
    samples = trace.samples[200_000:240_000].copy()
    samples[10_000:20_000] = 30_000
    overrun = list(without_filler(Block(0, trace.meta, samples, gaps=(lost,)), 200_000))
    first = chain(blocks(trace, 0, 5), [overrun], blocks(trace, 6, 12))
    site.declare(24)
    monkeypatch.setattr(
        "tracecap.watch.recording.recorder.LATE_S", np.inf
    )  # the declared time is long past
    outcome = site.watch(Played(first, [], [], blocks(trace, 15)))
    gaps = [(span_s(each), each["reason"]) for each in site.signed("gap")]
    assert gaps == [([5.25, 5.5], "overrun"), ([12, 15], "the cable fell out")]
    assert (len(site.events("fault")), len(site.events("connected"))) == (1, 2)
    assert max(each.samples[:].max() for each in site.segments()) < 1.2 * trace.samples.max()
    assert outcome.result.devices[0].coverage.longest_gap_s == pytest.approx(3, abs=0.2)
    site.assert_equals_offline(outcome.result)


def test_a_restart_carries_an_open_episode_on_and_stores_nothing_twice(site):
    site.declare(20).watch(Played(blocks(hidden(), 0, 10.5)))
    outcome = site.watch(Played(blocks(hidden())))
    assert outcome.result.devices[0].episode_count == {"training": 1}
    assert site.events("started")[1]["resumed"]
    spans = [span_s(each) for each in site.events("segment")]
    assert all(a[1] == pytest.approx(b[0], abs=1e-3) for a, b in pairwise(spans))
    site.assert_equals_offline(outcome.result)


@pytest.mark.parametrize("step", ["judge", "append"])
def test_a_crash_between_steps_loses_no_sealed_segment(site, monkeypatch, step):
    owner = Auditor if step == "judge" else ChainWriter
    monkeypatch.setattr(owner, step, lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        site.declare(16).watch(Played(blocks(honest())))
    monkeypatch.undo()
    sealed = len(site.chain().recordings)
    assert bool(sealed) == (step == "judge")
    outcome = site.watch(Played(blocks(honest(), 12)))
    assert outcome.result.devices[0].recordings == len(site.segments()) > sealed
    site.assert_equals_offline(outcome.result)


def test_stopping_seals_the_open_segment(site):
    def stopped_midway():
        yield from blocks(honest(), 0, 5)
        monitor.stop.set()
        yield from blocks(honest(), 5)

    monitor = site.declare(24).monitor(Played(stopped_midway()))
    outcome = monitor.run()
    assert [each.duration_s for each in site.segments()] == [5.25]
    assert (outcome.so_far.verdict, outcome.result.verdict) == ("consistent", "inconclusive")


def test_a_resumed_watch_refuses_other_terms_and_an_edited_state(site):
    site.declare(8).watch(Played(blocks(honest())))
    with pytest.raises(InputError, match="another declaration"):
        site.declare(9).watch(Played())
    state = site.folder / "watch.state"
    state.write_text(state.read_text().replace('"recordings":1', '"recordings":2'))
    with pytest.raises(EvidenceError, match="has been changed"):
        site.declare(8).watch(Played())
    state.unlink()
    with pytest.raises(InputError, match="give `output=` a new folder"):
        site.watch(Played())
    assert len(site.chain().recordings) == 1


def test_a_full_disk_stops_the_recording_with_an_alarm_and_a_closed_chain(site):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def filling():
        yield from blocks(honest(), 0, 12)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
        yield from blocks(honest(), 12)

    try:
        outcome = site.declare(24).watch(Played(filling()))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert outcome.disk_is_full
    assert [each["finding"] for each in site.signed("alarm")] == ["disk_full"]
    assert [(span_s(g)[0], g["reason"]) for g in site.signed("gap")] == [(8, "the disk is full")]
    assert site.chain().closed
    assert not list(site.folder.glob(".*"))
    assert outcome.result.verdict == "inconclusive"
    site.assert_equals_offline(outcome.result)


def test_clipping_that_decimation_would_hide_is_not_cleared(site):
    trace = honest()
    samples = trace.samples.copy()
    samples[::400] = 32_000
    clipped = replace(trace, samples=samples).with_meta(settings={"adc_limits": [-32_000, 32_000]})
    outcome = site.declare(8).watch(Played(blocks(clipped)))
    assert outcome.result.verdict == "inconclusive"
    assert "end of the input range" in site.events("fault")[0]["message"]
    site.assert_equals_offline(outcome.result)


def test_a_looped_stream_is_not_cleared(site):
    looped = replace(honest(), samples=np.tile(honest().samples[: round(12 * STREAM_HZ)], 2))
    outcome = site.declare(24).watch(Played(blocks(looped)), segment_s=12)
    assert outcome.result.verdict == "inconclusive"
    assert [each["finding"] for each in site.events("alarm")] == ["replay"]
    site.assert_equals_offline(outcome.result)
