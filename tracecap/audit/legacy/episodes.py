"""Joining windows into episodes: an alarm needs most of the last few to be over the threshold."""

from pydantic import Field

from tracecap.audit.legacy.policy import FIRST
from tracecap.audit.verdict.coverage import State


class Hit(State):
    """A window over the threshold. It speaks for `from_s` to `to_s`, and is known at `known_s`."""

    index: int
    from_s: float
    to_s: float
    known_s: float
    score: float
    unfamiliar: bool


class VotedAlarm(State):
    check: str
    start_s: float
    end_s: float
    peak: float
    """The highest log score that the rule's votes all reached, not that of a lone window."""
    windows: int
    unfamiliar_windows: int


class Tracker(State):
    """The rule for one check, over one stretch of windows that has no gap."""

    check: str
    windows: int = 0
    hits: list[Hit] = Field(default_factory=list)
    alarm: VotedAlarm | None = None

    def step(self, hit: Hit | None) -> tuple[VotedAlarm | None, VotedAlarm | None]:
        """Take the next window, whose `index` is `windows`. Returns what opened, and closed."""
        self.windows += 1
        if hit is None:
            if self.alarm and self.windows - self.hits[-1].index > FIRST.quiet_to_close:
                return None, self._close()
            return None, None
        self.hits = [each for each in self.hits if each.index > hit.index - FIRST.voters] + [hit]
        if self.alarm:
            self.alarm.end_s = max(self.alarm.end_s, hit.to_s)
            self.alarm.windows += 1
            self.alarm.unfamiliar_windows += hit.unfamiliar
            if len(self.hits) >= FIRST.votes:
                self.alarm.peak = max(self.alarm.peak, self._agreed(FIRST.votes))
        elif len(self.hits) >= FIRST.votes:
            self.alarm = self._alarm(FIRST.votes)
            return self.alarm, None
        return None, None

    def unfinished(self) -> VotedAlarm | None:
        """The alarm if the stretch ended here. One too short to vote must be over throughout."""
        alarm = self.alarm
        if not alarm and 0 < len(self.hits) == self.windows:
            alarm = self._alarm(self.windows)
        if alarm and self.hits[-1].index == self.windows - 1:  # it was still going on
            return alarm.model_copy(update={"end_s": self.hits[-1].known_s})
        return alarm

    def _agreed(self, votes: int) -> float:
        return sorted(each.score for each in self.hits)[-votes]

    def _alarm(self, votes: int) -> VotedAlarm:
        return VotedAlarm(
            check=self.check,
            start_s=self.hits[0].from_s,
            end_s=self.hits[-1].to_s,
            peak=self._agreed(votes),
            windows=len(self.hits),
            unfamiliar_windows=sum(each.unfamiliar for each in self.hits),
        )

    def _close(self) -> VotedAlarm | None:
        alarm, self.alarm, self.hits = self.alarm, None, []
        return alarm
