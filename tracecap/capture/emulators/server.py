"""Serving an emulated scope on a loopback socket."""

import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tracecap.capture.emulators.dialect import Binary
from tracecap.capture.emulators.scope import EmulatedScope
from tracecap.errors import InputError

HOST = "127.0.0.1"
MAX_LINE_BYTES = 1 << 16
SLOW_BYTES_PER_S = 200_000


class _Connection(socketserver.StreamRequestHandler):
    server: "ScopeServer"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        scope = self.server.scope
        is_mute = scope.faults.strikes("mute")
        with suppress(OSError):
            while line := self.rfile.readline(MAX_LINE_BYTES):
                with self.server.busy:
                    replies = [] if is_mute else scope.execute(line.decode("latin-1"))
                texts = [reply for reply in replies if isinstance(reply, str)]
                if texts:
                    self.wfile.write(";".join(texts).encode("latin-1") + b"\n")
                for reply in replies:
                    if isinstance(reply, Binary):
                        self._send_block(reply)

    def _send_block(self, block: Binary) -> None:
        faults = self.server.scope.faults
        can_fail = block.is_waveform and block.length > 0
        fault = next((f for f in ("cut", "stall", "slow") if can_fail and faults.strikes(f)), None)
        self.wfile.write(block.header)
        for number, piece in enumerate(block.pieces):
            if fault == "slow":
                for start in range(0, len(piece), 4000):
                    self.wfile.write(piece[start : start + 4000])
                    time.sleep(4000 / SLOW_BYTES_PER_S)
            elif fault and number == 0:
                self.wfile.write(piece[: len(piece) // 2])
                if fault == "cut":
                    self.connection.shutdown(socket.SHUT_RDWR)
                self.connection.recv(1, socket.MSG_PEEK)  # until the client speaks or leaves
                self.wfile.write(piece[len(piece) // 2 :])
            else:
                self.wfile.write(piece)
        if not faults.strikes("no-ending"):
            self.wfile.write(block.ending)


class ScopeServer(socketserver.ThreadingTCPServer):
    """One scope, whose settings outlast each connection. Port 0 takes a free port."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, scope: EmulatedScope, port: int = 0) -> None:
        self.scope = scope
        self.busy = threading.Lock()
        try:
            super().__init__((HOST, port), _Connection)
        except OSError as error:
            raise InputError(
                f"can't listen on {HOST} port {port} ({error.strerror}); `port=0` takes a free one"
            ) from error

    @property
    def resource(self) -> str:
        return f"TCPIP::{HOST}::{self.server_address[1]}::SOCKET"


@contextmanager
def serving(scope: EmulatedScope, port: int = 0) -> Iterator[str]:
    """Serve `scope` from a thread, and yield its VISA address."""
    with ScopeServer(scope, port) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.resource
        finally:
            server.shutdown()
