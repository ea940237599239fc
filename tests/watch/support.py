import json
from datetime import UTC, datetime, timedelta
from functools import cache

from tracecap.audit.declaration_template import template
from tracecap.audit.files import audit_files
from tracecap.audit.plan import load_plan
from tracecap.capture.instrument import InstrumentError
from tracecap.datasets.store.trace_file import open_trace_file
from tracecap.signing.chain import verify_chain
from tracecap.signing.keys import generate_keys, load_private_key
from tracecap.twin import Bench, Stretch, load_twin_rig
from tracecap.twin.bench import DEVICE, EPOCH
from tracecap.watch.monitor import Monitor, WatchSettings
from tracecap.watch.sources.readings import Readings

RATE_HZ, STREAM_HZ, WINDOW_S = 4e3, 40e3, 2.0
SERVING, TRAINING = "llama8b_decode", "llama8b_training_full"
ZERO_S = EPOCH.timestamp()


@cache
def rendered(*stretches, sensor=None, seed=77):
    """An unlabelled trace of (workload, seconds) in turn."""
    bench = Bench(load_twin_rig("twin-h200"), [Stretch(*each) for each in stretches], seed)
    trace = bench.trace(rate_hz=None if sensor else STREAM_HZ, sensor=sensor)
    return trace.with_meta(label=None, family=None, workload=None, run=None, phases=())


def honest():
    return rendered((SERVING, 25))


def hidden(after_s=20, training_s=16):
    return rendered((SERVING, 5), (TRAINING, training_s), (SERVING, after_s))


def blocks(trace, start_s=0, end_s=None, block_s=0.25):
    count, stop = round(block_s * trace.rate_hz), round((end_s or trace.duration_s) * trace.rate_hz)
    for first in range(round(start_s * trace.rate_hz), stop, count):
        yield [Readings(trace.meta, trace.samples[first : min(first + count, stop)], first)]


class Played:
    """Each argument is the batches of one connection, which then fails."""

    name = "played"

    def __init__(self, *connections):
        self.connections = list(connections)

    def read(self):
        yield from self.connections.pop(0) if self.connections else ()
        raise InstrumentError("the cable fell out")


class Site:
    """One watch's declaration, key and folder."""

    def __init__(self, root, model):
        self.folder, self.declaration, self.model = root / "watch", root / "declaration.toml", model
        self.key_path, self.public_path = generate_keys(root / "probe")
        self.key = load_private_key(self.key_path)

    def declare(self, seconds, start=EPOCH, devices=(DEVICE,)):
        self.declaration.write_text(
            template(devices, start, start + timedelta(seconds=seconds), operator="Example Compute")
        )
        return self

    def declare_from_now(self, **options):
        return self.declare(3600, datetime.now(UTC), **options)

    def plan(self):
        return load_plan(self.declaration, self.model, rehearsal=True)

    def monitor(self, source, budget_bytes=10**9, segment_s=8, on_event=None, terms=None):
        settings = WatchSettings(self.folder, self.key, budget_bytes, segment_s, terms=terms)
        return Monitor(self.plan(), source, settings, on_event)

    def watch(self, source, **options):
        return self.monitor(source, **options).run()

    def command(self, *extra):
        checks = (self.declaration, "--model", self.model, "--rehearsal")
        return ("watch", *checks, "--key", self.key_path, "-o", self.folder, *extra)

    def offline(self):
        return audit_files(self.plan(), [self.folder], chain_key=self.key.public_key()).result

    def assert_equals_offline(self, live):
        """Only the offline audit remarks on the chain, which it has checked."""
        live = live if isinstance(live, dict) else live.model_dump(mode="json")
        offline = self.offline().model_dump(mode="json")
        about_chain = [each["text"] for each in offline["remarks"] if "chain" in each["text"]]
        offline["notes"] = [note for note in offline["notes"] if note not in about_chain]
        offline["remarks"] = [each for each in offline["remarks"] if "chain" not in each["text"]]
        for key in offline:
            assert live[key] == offline[key], f"{key}: {live[key]} != {offline[key]}"

    def chain(self):
        return verify_chain(self.folder, self.key.public_key())

    def events(self, name):
        path = self.folder / "events.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [event for event in map(json.loads, lines) if event["event"] == name]

    def signed(self, name):
        return [note.details for note in self.chain().notes if note.event == name]

    def segments(self):
        return [open_trace_file(path).trace(0) for path in sorted(self.folder.glob("*/*.h5"))]


def span_s(event):
    """An event's start and end, in seconds from the twin's usual start."""
    return [datetime.fromisoformat(event[key]).timestamp() - ZERO_S for key in ("start", "end")]
