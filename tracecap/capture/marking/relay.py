"""Makes a file for marks on the GPU's machine, and copies its lines to standard output.

The first line names the file. A `time` line says that all written before then has been copied.
"""

import json
import signal
import sys
import tempfile
import time
from pathlib import Path

TICK_S = 0.02


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with tempfile.TemporaryDirectory(prefix="tracecap-") as folder:
        (path := Path(folder, "marks")).touch()
        print(json.dumps({"path": str(path)}), flush=True)
        with path.open("rb") as file:
            unfinished = b""
            while True:
                now_s = time.time()
                lines, _, unfinished = (unfinished + file.read()).rpartition(b"\n")
                sys.stdout.buffer.write(lines + b'\n{"time": %r}\n' % now_s)
                sys.stdout.buffer.flush()
                time.sleep(TICK_S)


if __name__ == "__main__":
    main()
