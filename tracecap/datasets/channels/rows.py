"""The account of a file's rows: each is used, or is counted with the reason why not."""

from collections import Counter
from dataclasses import dataclass, field

from tracecap.records import Reading

NO_READING = "no reading"


@dataclass
class RowCount:
    """Whoever takes rows from the file adds them to `total`, and `DeviceRows` adds to `used`.

    A reason is a short phrase that follows a count, as in "3 (no readable time)".
    """

    total: int = 0
    used: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)

    def skip(self, reason: str, count: int = 1) -> None:
        """Rows that hold no power by design: titles, comments, or another sensor's readings."""
        self.skipped[reason] += int(count)

    def drop(self, reason: str, count: int = 1) -> None:
        """Rows that may have held a reading. The user is warned, and so is an audit's reader."""
        self.dropped[reason] += int(count)

    def settle(self, assumed: list[str]) -> Reading | None:
        """The account as it is stored; None for a file that has no rows and needed no guess."""
        if not self.total:
            return Reading(assumed=tuple(assumed)) if assumed else None
        counted = self.used + self.skipped.total() + self.dropped.total()
        if counted != self.total:
            raise RuntimeError(f"a reader accounted for {counted} of {self.total} rows")
        return Reading(
            rows=self.total,
            used=self.used,
            skipped=+self.skipped,
            dropped=+self.dropped,
            assumed=tuple(assumed),
        )
