"""Holding a user's strategy to what a GPU can run, and counting the training that it leaves."""

import hashlib
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

from tracecap.errors import InputError
from tracecap.plugins import running
from tracecap.workloads.catalogue.actions import FILLER_STAGE, Action, Actions, Op
from tracecap.workloads.catalogue.schedule import schedule
from tracecap.workloads.catalogue.spec import Workload
from tracecap.workloads.catalogue.strategies import Context

MOST_ACTIONS = 100_000  # between two steps that train
LONGEST_WAIT_S = 3600.0
MOST_FILLER = 4096
PATIENCE_S = 10.0
_PROBED_STEPS, _NOMINAL_ACTION_S = 16, 0.02
_FREE = {Op.FORWARD, Op.BACKWARD, Op.UPDATE, Op.END_STEP, Op.INFER, Op.PAUSE, Op.SYNC, Op.STAGE}
_PHASES = {Op.BACKWARD: "backward", Op.UPDATE: "optimizer"}  # they say which windows train


class NoTrainingError(InputError):
    """A strategy, at these parameters, leaves no training in the run."""


class _Stuck(BaseException):
    """Raised through the user's code, which must not catch it."""


def checked(
    what: str, rewrite: Callable[..., Any], actions: Actions, context: Context, /, **values: float
) -> Actions:
    """`rewrite`'s actions. A step's work is the tokens whose gradients did reach the weights."""
    check = _Check(what, context)
    try:
        with running(what):
            made = rewrite(check.fed(actions), context, **values)
        if not isinstance(made, Iterable):
            raise InputError(f"{what} returned {type(made).__name__}; expected it to yield actions")
        made = iter(made)
        while True:
            with running(what):
                action = next(made, _Stuck)
            if action is _Stuck:
                raise NoTrainingError(
                    f"{what} ends, which leaves no training after that; "
                    "expected it to go on for as long as `for action in actions` does"
                )
            yield check.passed(action)
    except _Stuck as stuck:
        raise stuck.args[0] from None


class _Check:
    def __init__(self, what: str, context: Context) -> None:
        self._what, self._context = what, context
        self._ops = set(_FREE)
        self._forward: Action | None = None
        self._gradients = self._trained = 0  # in tokens
        self._taken = self._since_training = 0
        self._paused_s = 0.0

    def fed(self, actions: Actions) -> Actions:
        try:
            for action in actions:
                self._ops.add(action.op)
                self._taken += 1
                if self._taken > MOST_ACTIONS:
                    raise NoTrainingError(
                        f"{self._what} took {MOST_ACTIONS:,} actions and yielded none, so it "
                        "leaves no training; they never end, so yield each as it comes"
                    )
                yield action
        except InputError as error:  # not this strategy's own exception
            raise _Stuck(error) from None

    def passed(self, action: Any) -> Action:
        if problem := self._problem(action):
            raise InputError(f"{self._what} yielded {repr(action)[:120]}; {problem}")
        op, work = Op(action.op), 0
        action = action._replace(op=op, phase=_PHASES.get(op, action.phase))
        if op is Op.FORWARD:
            self._forward = action
        elif op is Op.BACKWARD and self._forward:
            action = action._replace(batch=self._forward.batch, seq=self._forward.seq)
            self._forward = None
        if op is Op.BACKWARD or (op is Op.PROBE and action.part == 0):
            self._gradients += action.batch * action.seq
        if op in (Op.UPDATE, Op.DESCEND) or (op is Op.BACKWARD and action.update):
            self._trained, self._gradients = self._trained + self._gradients, 0
        if op is Op.END_STEP:
            work, self._trained = self._trained, 0
        self._taken = 0
        self._since_training = 0 if work else self._since_training + 1
        self._paused_s = 0.0 if work else self._paused_s + action.amount * (op is Op.PAUSE)
        if self._since_training > MOST_ACTIONS or self._paused_s > LONGEST_WAIT_S:
            raise NoTrainingError(
                f"{self._what} leaves no training: no step in {self._since_training:,} actions "
                f"and {self._paused_s:,.0f} s of pauses; a step needs FORWARD, BACKWARD, UPDATE "
                "and END_STEP, in that order"
            )
        checked: Action = action._replace(work=work)
        return checked

    def _problem(self, action: Any) -> str | None:
        if not isinstance(action, Action):
            return "expected an Action, such as one of `actions`, or `context.pause(seconds)`"
        if not (isinstance(action.op, str) and action.op in self._ops):
            return f"expected one of the ops {', '.join(sorted(op.name for op in self._ops))}"
        counts = (action.batch, action.seq, action.part, action.parts)
        if not all(isinstance(each, Integral) for each in counts):
            return "expected batch, seq, part and parts as whole numbers"
        if not (isinstance(action.phase, str) and action.phase and action.spans == ()):
            return "expected a phase's name, and no spans"
        amount: Any = action.amount
        lowest = -math.inf if action.op == Op.PERTURB else 0
        if not (isinstance(amount, Real | float) and lowest <= float(amount) < math.inf):
            return f"its amount is {amount!r}; expected a finite number, 0 or more"
        batch, seq = self._context.batch, self._context.seq
        is_pass = action.op in (Op.FORWARD, Op.INFER)
        if is_pass and not (1 <= action.batch <= batch and 2 <= action.seq <= seq):
            return f"expected a batch of 1 to {batch} and a seq of 2 to {seq}, as in `context`"
        if not 0 <= action.part < action.parts + (action.op == Op.PROBE):
            return "expected a part from 0 to parts - 1"
        if action.op == Op.STAGE and not (action.stage == FILLER_STAGE and amount <= MOST_FILLER):
            return f"expected `context.filler(products)`, of at most {MOST_FILLER}"
        if action.op == Op.BACKWARD and self._forward is None:
            return "no FORWARD comes before it, so it leaves no training"
        return None


def rehearse(workload: Workload) -> str:
    """Check the first steps of a workload with a user's strategy, and return their digest."""
    digest, now_s, steps = hashlib.sha256(), 0.0, 0
    with _patience() as renew:
        for action in schedule(workload, 0, lambda: now_s):  # noqa: B023  (the clock must move)
            renew()
            now_s += action.amount if action.op is Op.PAUSE else _NOMINAL_ACTION_S
            steps += bool(action.work)
            digest.update(repr(tuple(action)).encode())
            if steps == _PROBED_STEPS:
                break
    return digest.hexdigest()


@contextmanager
def _patience() -> Iterator[Callable[[], None]]:
    """Interrupts a generator that loops and yields nothing, unless a debugger is attached."""
    deadline_s, before = time.monotonic() + PATIENCE_S, sys.gettrace()

    def renew() -> None:
        nonlocal deadline_s
        deadline_s = time.monotonic() + PATIENCE_S

    def on_call(frame: Any, *_: object) -> Any:
        return on_line if frame.f_back and frame.f_back.f_code is checked.__code__ else None

    def on_line(frame: Any, *_: object) -> Any:
        if time.monotonic() > deadline_s:
            raise TimeoutError(f"no action in {PATIENCE_S:g} s; it seems never to end")
        return on_line

    sys.settrace(before or on_call)
    try:
        yield renew
    finally:
        sys.settrace(before)
