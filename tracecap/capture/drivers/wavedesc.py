"""The binary descriptor that LeCroy scopes send, and whose layout Siglent borrowed."""

import struct
from dataclasses import dataclass

LEAST_BYTES = 346


@dataclass(frozen=True)
class Descriptor:
    """Little-endian fields, by their offset from the text `WAVEDESC`."""

    content: bytes

    @classmethod
    def find(cls, block: bytes) -> "Descriptor | None":
        """The descriptor in `block`, if it is whole."""
        content = block[max(block.find(b"WAVEDESC"), 0) :]
        return cls(content) if len(content) >= LEAST_BYTES else None

    def integer(self, offset: int, code: str = "i") -> int:
        return int(struct.unpack_from(f"<{code}", self.content, offset)[0])

    def double(self, offset: int) -> float:
        return float(struct.unpack_from("<d", self.content, offset)[0])

    def single(self, offset: int) -> float:
        """A float32, as the shortest decimal that gives it: 1e-7, not 1.000000012e-7."""
        stored = self.content[offset : offset + 4]
        value: float = struct.unpack("<f", stored)[0]
        for digits in range(1, 9):
            short = float(f"{value:.{digits}g}")
            if abs(short) < 3e38 and struct.pack("<f", short) == stored:
                return short
        return value

    def text(self, offset: int, length: int) -> str:
        return self.content[offset : offset + length].split(b"\0")[0].decode("latin-1")
