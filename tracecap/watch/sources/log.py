"""Readings from a log that another program is writing.

Each line is read from the log once. New lines go to the reader of the layout that was found at the
top, after a few earlier ones, by which it tells their spacing and whose turn it is.
"""

import re
import time
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import UTC
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tracecap.audit.declaration import start_of
from tracecap.capture.instrument import InstrumentError
from tracecap.datasets.foreign import blaming, open_foreign
from tracecap.datasets.options import ALL, ReadOptions
from tracecap.datasets.sources import require_choice
from tracecap.errors import InputError, warn
from tracecap.files import scratch_folder, write_text, writing
from tracecap.trace import Trace, TraceMeta
from tracecap.types import Doubles
from tracecap.watch.sources.jumps import JumpFilter
from tracecap.watch.sources.layout import Layout, find_new_header, first_part
from tracecap.watch.sources.readings import Batch, Misdated, Readings, from_unix
from tracecap.watch.sources.tail import Tail

POLL_S = 1.0
STALE_S = 60.0
CONTEXT_LINES = 128
FEWEST_LINES = 32
PATIENCE_S = 20.0
"""A log with fewer lines is read anyway, once it has not changed for this long."""
BACKFILL_S = 300.0
"""Rows with no times are dated back from the file's last change, but no further than this."""
HEADER_NAME = ".log-header"


class LogSource:
    """The header is kept in `folder`, since a log that was truncated no longer has one."""

    def __init__(self, path: Path, options: ReadOptions, folder: Path) -> None:
        if options.start:
            raise InputError("a growing log is timed by its own clock or ours; leave `start=` out")
        if not path.is_file():
            raise InputError(f"{path}: is not a regular file; have the logger write to one")
        self.name = str(path)
        self._options = replace(options, segment=ALL)  # a clock that is set back starts a segment
        self._held = ExitStack()
        self._tail = self._held.enter_context(closing(Tail(path)))
        self._copy = self._held.enter_context(scratch_folder()) / path.name
        self._header_path = folder / HEADER_NAME
        saved = self._header_path.read_bytes() if self._header_path.is_file() else b""
        self._header = saved.splitlines()
        self._lines: list[bytes] = []
        self._unread: list[bytes] = []
        self._at_top = False
        self._layout: Layout | None = None
        self._jumps = JumpFilter()
        self._metas: dict[str | None, TraceMeta] = {}
        self._last_s: dict[str | None, float] = {}
        self._rows_taken: dict[str | None, int] = {}

    def close(self) -> None:
        self._held.close()

    def read(self) -> Generator[Batch, None, None]:
        grew_s = time.monotonic()
        while True:
            try:
                lines, at_top = self._tail.read()
            except OSError as error:  # a rotated log may be given to another owner at first
                raise InstrumentError(f"{self.name}: {error.strerror}") from error
            grew_s = time.monotonic() if lines else grew_s
            if at_top and self._unread:
                yield from self._take_unread(is_all=True)
            self._unread += lines
            self._at_top |= at_top
            is_still = time.time() - self._tail.modified_s > PATIENCE_S
            yield from self._take_unread(is_all=is_still)
            if self._tail.caught_up:
                if is_still:
                    yield from self._batch_of(self._jumps.release_until(self._tail.modified_s))
                yield []
                if time.monotonic() - grew_s > STALE_S and self._metas:
                    raise InstrumentError(f"{self.name}: has stopped growing; check the logger")
                time.sleep(POLL_S)

    def _take_unread(self, *, is_all: bool) -> Iterator[Batch]:
        """Each part of the log by its own header, once there are enough rows to tell it by."""
        while self._unread:
            if self._at_top or self._layout is None:
                top = first_part(self._unread)
                if len(top) == len(self._unread) < FEWEST_LINES and not is_all:
                    return
                self._find_layout(top)
            assert self._layout
            end = find_new_header(self._unread, self._header)
            lines = [line for line in self._unread[:end] if line not in self._header]
            self._unread, self._at_top = self._unread[end:], end < len(self._unread)
            with self._blaming_the_log():
                lines = self._jumps.take(lines, *self._layout.place(lines))
            yield from self._batch_of(lines)

    def _find_layout(self, top: Sequence[bytes]) -> None:
        """Keep it if the header is the same, or is absent, as from a log that was truncated."""
        self._unread = self._unread[len(top) :]  # for good, if they can't be read
        at_top, self._at_top = self._at_top, False
        with self._blaming_the_log():
            if at_top:
                layout = Layout(self._copy_of(top), self._options)
                header, top = list(top[: layout.header_lines]), top[layout.header_lines :]
                if header and header != self._header:
                    self._header, self._layout = header, layout
                    self._lines, self._rows_taken = [], {}
                    self._jumps.drop_waiting()
                    write_text(self._header_path, b"\n".join(header).decode(errors="replace"))
                elif header == self._header:
                    self._layout = self._layout or layout
            if self._layout is None:
                self._layout = Layout(self._copy_of([*self._header, *top]), self._options)
        self._unread[:0] = top

    def _copy_of(self, lines: Sequence[bytes]) -> Path:
        with writing(self._copy):
            self._copy.write_bytes(b"\n".join([*lines, b""]))
        return self._copy

    def _batch_of(self, lines: list[bytes]) -> Iterator[Batch]:
        if dropped_s := self._jumps.dropped_s:
            self._jumps.dropped_s = []
            yield [Misdated(len(dropped_s), max(dropped_s))]
        if not lines:
            return
        self._lines += lines
        with self._blaming_the_log():
            try:
                traces = self._parse()
            except InputError:
                if len(self._lines) < FEWEST_LINES and (self._unread or self._jumps.is_waiting):
                    return  # too few to read alone, and more are on their way
                raise
            batch = [readings for trace in traces for readings in self._new_in(trace)]
            self._forget_old_lines(traces)
        if batch:
            yield batch

    @contextmanager
    def _blaming_the_log(self) -> Iterator[None]:
        """Bad input at the start, and a fault to get over once the log has been understood.

        Warnings are passed on only until then, and not for every batch.
        """
        try:
            with blaming(self._copy), self._warning_once():
                yield
        except InputError as error:
            self._layout, self._lines, self._rows_taken = None, [], {}
            message = str(error).replace(str(self._copy), self.name)
            raise (InstrumentError if self._metas else InputError)(message) from error

    @contextmanager
    def _warning_once(self) -> Iterator[None]:
        if self._metas:
            yield
            return
        with warnings.catch_warnings(record=True) as caught:
            yield
        for each in caught:
            warn(str(each.message).replace(str(self._copy), self.name))
        if self._metas:
            warnings.filterwarnings("ignore", re.escape(str(self._copy)))

    def _parse(self) -> list[Trace]:
        assert self._layout
        copy = self._copy_of([*self._header, *self._lines])
        traces = open_foreign(copy, self._options, self._layout.read)
        require_choice(copy, traces, self._options)
        return [trace for trace in traces if not trace.meta.auxiliary]

    def _forget_old_lines(self, traces: list[Trace]) -> None:
        """By whole rounds, since some logs tell their GPUs apart only by the order of rows."""
        gpus = max(sum({trace.meta.device: trace.meta.gpu_count for trace in traces}.values()), 1)
        kept = max(CONTEXT_LINES, 8 * gpus)
        if len(self._lines) > 2 * kept:
            del self._lines[: (len(self._lines) - kept) // gpus * gpus]
            if self._rows_taken:
                self._rows_taken = {trace.meta.device: len(trace) for trace in self._parse()}

    def _new_in(self, trace: Trace) -> Iterator[Readings]:
        device = trace.meta.device
        last_s = self._last_s.get(device, 0.0)
        if trace.meta.start or trace.meta.known.local_start:
            times_s = self._by_stamp(trace, last_s)
            # Rows that looked even were moved onto a grid, which differs from batch to batch.
            new = times_s > last_s + (0.5 / trace.rate_hz if trace.times_s is None else 1e-5)
        else:
            times_s, new = self._by_arrival(trace, last_s)
        new &= ~trace.in_gaps()
        if device not in self._metas:
            blank = {
                "rate_hz": None,
                "gaps": (),
                "phases": (),
                "run": None,
                "scale": 1,
                "offset": 0,
            }
            settings = trace.meta.known.model_dump(include={"format", "metric"})
            self._metas[device] = trace.meta.updated(
                start=from_unix(times_s[0]),
                settings={**settings, "source_file": self.name},
                **blank,
            )
        if new.any():
            meta, self._last_s[device] = self._metas[device], float(times_s[new][-1])
            zero_s = start_of(meta, self.name).timestamp()
            yield Readings(meta, trace.values()[new].astype(np.float32), 0, times_s[new] - zero_s)

    def _by_stamp(self, trace: Trace, last_s: float) -> Doubles:
        """Rows from the second pass of an hour that clocks repeat are read as from the first.

        They give themselves away, since the last row taken is among them, and now has another time.
        """
        start, own_s = start_of(trace.meta, self.name), trace.times()
        times_s = start.timestamp() + own_s
        second_s = start.astimezone(self._options.zone or UTC).replace(fold=1).timestamp()
        repeat_s = second_s - start.timestamp()
        if repeat_s and last_s > second_s - 1 and np.abs(times_s - last_s).min() > 1:
            times_s[own_s < repeat_s] += repeat_s
        return times_s

    def _by_arrival(self, trace: Trace, last_s: float) -> tuple[Doubles, NDArray[np.bool_]]:
        """The last row is as old as the file's last change. Those before it keep their spacing."""
        now_s, step_s = self._tail.modified_s, 1 / trace.rate_hz
        count = len(trace) - self._rows_taken.get(trace.meta.device, 0)
        self._rows_taken[trace.meta.device] = len(trace)
        if count > 0 and (now_s - last_s) / count < 1.5 * step_s:
            step_s = max(now_s - last_s, 1e-3) / count
        age = np.arange(len(trace))[::-1]
        new = (age < count) & (age * step_s < BACKFILL_S) & self._tail.caught_up
        return max(now_s, last_s + 1e-3) - age * step_s, new
