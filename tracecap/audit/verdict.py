"""The three answers that a check can give."""

from typing import Literal

from tracecap.errors import ExitCode

Verdict = Literal["consistent", "violation", "inconclusive"]

EXIT_CODES: dict[Verdict, ExitCode] = {
    "consistent": ExitCode.OK,
    "violation": ExitCode.VIOLATION,
    "inconclusive": ExitCode.INCONCLUSIVE,
}
