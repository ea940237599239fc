"""Runs one command, and ends it and its children as soon as standard input closes.

That input closes however the recorder dies, kill -9 included, and at the far end of ssh too.
The command arrives as a line of JSON, so that no shell on the way can misread it. Until then,
each `clock` line is answered with this machine's time.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

CLOCK = "clock"
GRACE_S = 5.0
CANNOT_RUN = 127


def main() -> int:
    while (line := sys.stdin.buffer.readline()).strip() == CLOCK.encode():
        print(CLOCK, repr(time.time()), flush=True)
    if not line:
        return 0
    order = json.loads(line)
    over = threading.Event()
    for name in ("SIGTERM", "SIGINT", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: over.set())
    try:
        child = subprocess.Popen(
            order["command"],
            env=os.environ | order["env"],
            stdin=subprocess.PIPE if order["hold_input"] else subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError as error:
        print(f"can't run {order['command'][0]}: {error.strerror}", file=sys.stderr)
        return CANNOT_RUN

    def end_after(wait: Callable[[], object]) -> None:
        wait()
        over.set()

    for wait in (child.wait, _wait_for_end_of_input):
        threading.Thread(target=end_after, args=(wait,), daemon=True).start()
    over.wait()
    _end(child)
    code = child.wait()
    return 128 - code if code < 0 else code


def _wait_for_end_of_input() -> None:
    with suppress(OSError):
        while os.read(0, 4096):
            pass


def _end(child: "subprocess.Popen[bytes]") -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(child.pid)], capture_output=True)
        return
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            child.wait(GRACE_S)
        os.killpg(child.pid, signal.SIGKILL)


if __name__ == "__main__":
    sys.exit(main())
