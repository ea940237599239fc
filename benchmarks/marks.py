"""What `tracecap.mark` costs a script, outside a capture and in one."""

import tempfile
import timeit
from contextlib import closing

from tracecap import marks


def microseconds_a_call() -> float:
    calls = 5000
    return min(timeit.repeat(lambda: marks.mark("optimizer"), number=calls, repeat=9)) / calls * 1e6


def main() -> None:
    print(f"outside a capture: {microseconds_a_call():.2f} µs")
    with (
        tempfile.NamedTemporaryFile() as file,
        closing(marks.MarkWriter(file.name)) as writer,
        marks.listening(writer),
    ):
        print(f"in a capture, with no GPU: {microseconds_a_call():.2f} µs")


if __name__ == "__main__":
    main()
