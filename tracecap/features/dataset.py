"""Windows of traces, for `torch.utils.data.DataLoader`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracecap.datasets.sources import TraceRef
from tracecap.errors import InputError, warn
from tracecap.features.analysis import Analysis
from tracecap.features.extract import WindowFeatures, shows_label
from tracecap.trace import LABELS, Trace
from tracecap.words import count


class Windows:
    """Windows of one length, each read when it is asked for."""

    classes = LABELS

    def __init__(self, refs: Sequence[TraceRef], analysis: Analysis) -> None:
        self._refs, self._analysis = list(refs), analysis
        self._foreign: dict[int, Trace] = {}
        self.rate_hz, self.window_s = analysis.rate_hz, analysis.window_s
        starts_s = [self._starts_s(self._open(at)) for at in range(len(refs))]
        self.start_s = np.concatenate(starts_s)
        self.trace_index = np.repeat(np.arange(len(refs)), list(map(len, starts_s)))
        codes = [LABELS.index(ref.meta.label) if ref.meta.label else -1 for ref in refs]
        self.labels = np.array(codes, np.int64)[self.trace_index]
        if empty := [ref.source for ref, each in zip(refs, starts_s, strict=True) if not len(each)]:
            found = (
                f"{count(len(empty), 'trace')} with no whole window of {self.window_s:.4g} s that "
                f"shows its label; the first is {empty[0]}"
            )
            if not len(self):
                raise InputError(f"found only {found}; pass a shorter `window_s=`")
            warn(f"left out {found}")

    def __len__(self) -> int:
        return len(self.start_s)

    def __getitem__(self, index: int) -> tuple[NDArray[np.float32], int]:
        trace, start_s = self._open(int(self.trace_index[index])), float(self.start_s[index])
        window = self._analysis.window(trace, start_s, start_s + self.window_s, same_rate=1.0)
        # Rounding at the ends may leave a sample too many or too few.
        length = round(self.window_s * self.rate_hz)
        values = window.values(0, length).astype(np.float32)
        return np.pad(values, (0, length - len(values)), "edge"), int(self.labels[index])

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_foreign": {}}

    def _open(self, at: int) -> Trace:
        """A trace file is opened for each read, so processes share no handle. Text is slow."""
        ref = self._refs[at]
        if ref.digest:
            return ref.open(verify=False)
        if at not in self._foreign:
            self._foreign[at] = ref.open()
        return self._foreign[at]

    def _starts_s(self, trace: Trace) -> NDArray[np.float64]:
        self._analysis.check(trace)
        start_s, end_s = self._analysis.bounds_s(trace).T
        blank = np.zeros(len(start_s))
        spans = WindowFeatures(start_s, end_s, blank, blank, np.zeros((len(blank), 0), np.float32))
        whole = end_s - start_s >= self.window_s - 1 / self.rate_hz
        return np.asarray(start_s[whole & shows_label(trace.meta, spans)])
