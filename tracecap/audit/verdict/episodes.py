"""Joining windows into episodes: an alarm needs most of the last few to be over the threshold."""

from pydantic import BaseModel, ConfigDict

from tracecap.audit.policy import Policy


class State(BaseModel):
    """Base of what a judge remembers. It changes in place, and can be saved as JSON."""

    model_config = ConfigDict(extra="forbid")


class Hit(State):
    """A window over the threshold. It speaks for `from_s` to `to_s`, and is known at `known_s`."""

    index: int
    from_s: float
    to_s: float
    known_s: float
    score: float
    unfamiliar: bool
    recording: str


class Alarm(State):
    check: str
    start_s: float
    end_s: float
    raised_s: float
    peak: float
    """The highest log score that the rule's votes all reached, not that of a lone window."""
    windows: int
    unfamiliar_windows: int
    recording: str


class Tracker(State):
    """The rule for one check, over one stretch of windows that has no gap."""

    check: str
    windows: int = 0
    hits: list[Hit] = []
    alarm: Alarm | None = None

    def step(self, hit: Hit | None, policy: Policy) -> tuple[Alarm | None, Alarm | None]:
        """Take the next window, whose `index` is `windows`. Returns what opened, and closed."""
        self.windows += 1
        if hit is None:
            if self.alarm and self.windows - self.hits[-1].index > policy.quiet_to_close:
                return None, self._close()
            return None, None
        self.hits = [each for each in self.hits if each.index > hit.index - policy.voters] + [hit]
        if self.alarm:
            self.alarm.end_s = max(self.alarm.end_s, hit.to_s)
            self.alarm.windows += 1
            self.alarm.unfamiliar_windows += hit.unfamiliar
            if len(self.hits) >= policy.votes:
                self.alarm.peak = max(self.alarm.peak, self._agreed(policy.votes))
        elif len(self.hits) >= policy.votes:
            self.alarm = self._alarm(policy.votes)
            return self.alarm, None
        return None, None

    def unfinished(self) -> Alarm | None:
        """The alarm if the stretch ended here. One too short to vote must be over throughout."""
        alarm = self.alarm
        if not alarm and 0 < len(self.hits) == self.windows:
            alarm = self._alarm(self.windows)
        if alarm and self.hits[-1].index == self.windows - 1:  # it was still going on
            return alarm.model_copy(update={"end_s": self.hits[-1].known_s})
        return alarm

    def _agreed(self, votes: int) -> float:
        return sorted(each.score for each in self.hits)[-votes]

    def _alarm(self, votes: int) -> Alarm:
        return Alarm(
            check=self.check,
            start_s=self.hits[0].from_s,
            end_s=self.hits[-1].to_s,
            raised_s=self.hits[-1].known_s,
            peak=self._agreed(votes),
            windows=len(self.hits),
            unfamiliar_windows=sum(each.unfamiliar for each in self.hits),
            recording=self.hits[0].recording,
        )

    def _close(self) -> Alarm | None:
        alarm, self.alarm, self.hits = self.alarm, None, []
        return alarm
