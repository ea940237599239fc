"""One workload in a process of its own: `python -m tracecap.workloads.runner NAME`.

`protocol.py` describes what it writes, and when it stops.
"""

import argparse
import gc
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from pathlib import Path
from typing import Any, NoReturn

from tracecap.errors import ExitCode, TracecapError, TracecapWarning, UserCodeError
from tracecap.workloads.memory import OutOfMemoryError, TooLargeError
from tracecap.workloads.own.handover import take_over
from tracecap.workloads.own.names import choose_workload
from tracecap.workloads.protocol import (
    CLOCK_REQUEST,
    ClockReply,
    Failed,
    Ready,
    RunEvent,
    RunSettings,
    Started,
    format_event,
)
from tracecap.workloads.running.loop import run_until_stopped

_GRACE_S = 15.0  # to finish the present action, once told to stop


class _Link:
    """The process's two pipes to its parent."""

    def __init__(self, grace_s: float) -> None:
        self.stop = threading.Event()
        self._grace_s = grace_s
        self._ready = False
        self.warnings: list[str] = []
        self._writing = threading.Lock()
        # Keep the real standard output for events, and send what libraries print to the errors.
        self._events = os.fdopen(os.dup(1), "w", encoding="utf-8")
        os.dup2(2, 1)

    def report(self, event: RunEvent) -> None:
        if isinstance(event, Ready):
            self._ready, event = True, event.model_copy(update={"warnings": tuple(self.warnings)})
        try:
            with self._writing:
                print(format_event(event), file=self._events, flush=True)
        except OSError:  # nobody is listening any more
            os._exit(ExitCode.OK)

    def listen(self) -> None:
        pending = b""
        try:
            while chunk := os.read(0, 4096):
                *lines, pending = (pending[-4096:] + chunk).split(b"\n")
                for line in lines:
                    if line.strip() == CLOCK_REQUEST.encode():
                        self.report(ClockReply(time_s=time.time()))
        finally:
            self.stop_soon()

    def stop_soon(self) -> NoReturn:
        """Loading can take minutes and has nothing to report, so it is not waited for."""
        self.stop.set()
        time.sleep(self._grace_s if self._ready else 0)
        os._exit(ExitCode.OK)


def _arguments() -> tuple[str | Path, RunSettings]:
    parser = argparse.ArgumentParser(prog="python -m tracecap.workloads.runner")
    parser.add_argument("name")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--duration", dest="duration_s", type=float)
    parser.add_argument("--rank", type=int, default=0, help=argparse.SUPPRESS)
    parser.add_argument("--meeting-file", help=argparse.SUPPRESS)
    parser.add_argument("--handover", type=Path, help=argparse.SUPPRESS)
    given = vars(parser.parse_args())
    name = given.pop("name")
    return given.pop("handover") or name, RunSettings(**given)


def _run(name: str | Path, settings: RunSettings, link: _Link) -> ExitCode:
    show = warnings.showwarning

    def pass_on(message: Warning | str, category: type[Warning], *more: Any, **named: Any) -> None:
        if category is TracecapWarning:
            link.warnings.append(str(message))
        show(message, category, *more, **named)

    warnings.showwarning = pass_on
    try:
        workload = take_over(name) if isinstance(name, Path) else choose_workload(name)
        link.report(run_until_stopped(workload, settings, link.report, link.stop))
    except UserCodeError as error:
        link.report(Failed(reason="bad_input", message=str(error), traceback=error.traceback))
    except TooLargeError as error:
        link.report(Failed(reason="too_large", message=str(error)))
    except OutOfMemoryError as error:
        link.report(Failed(reason="out_of_memory", message=str(error)))
    except TracecapError as error:
        link.report(Failed(reason="bad_input", message=str(error)))
    except Exception as error:
        traceback.print_exc()
        link.report(Failed(reason="crash", message=f"{type(error).__name__}: {error}"[:1000]))
        return ExitCode.BUG
    else:
        return ExitCode.OK
    return ExitCode.BAD_INPUT


def main() -> NoReturn:
    gc.set_threshold(20_000)  # or a quarter of loading torch goes on collecting garbage
    name, settings = _arguments()
    # A further rank ends with the first. Stopping sooner would leave that one in a collective.
    is_peer = settings.rank > 0
    link = _Link(0 if is_peer else _GRACE_S)
    link.report(Started(pid=os.getpid(), time_s=time.time()))
    threading.Thread(target=link.listen, daemon=True).start()

    def on_signal(*_: object) -> None:
        threading.Thread(target=link.stop_soon).start()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN if is_peer else on_signal)
    code = _run(name, settings, link)
    sys.stderr.flush()
    os._exit(code)  # unloading torch takes a second, and can hang on a collective


if __name__ == "__main__":
    main()
