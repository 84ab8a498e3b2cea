"""A slow link on loopback, as a laptop has to a cluster.

It is an HTTP proxy that leads only to the API server, so clients compress as they do for a distant one. The proxy's own
round trip stands for TCP's handshake. All connections share the bandwidth. There is no loss and no slow start.
"""

import contextlib
import queue
import socket
import socketserver
import threading
import time

ROUND_TRIP_SECONDS = 0.05
BITS_A_SECOND = 100e6


class _Direction:
    def __init__(self):
        self._free_at, self._lock = 0.0, threading.Lock()

    def carry(self, source, target):
        under_way = queue.SimpleQueue()
        delivery = threading.Thread(target=_deliver, args=(under_way, target), daemon=True)
        delivery.start()
        with contextlib.suppress(OSError):
            while piece := source.recv(1 << 16):
                with self._lock:
                    sent = self._free_at = max(self._free_at, time.monotonic()) + 8 * len(piece) / BITS_A_SECOND
                under_way.put((sent + ROUND_TRIP_SECONDS / 2, piece))
                time.sleep(max(sent - time.monotonic() - 0.005, 0))  # a short buffer, so that no connection hogs it
        under_way.put(None)
        delivery.join()


def _deliver(under_way, target):
    with contextlib.suppress(OSError):
        for due, piece in iter(under_way.get, None):
            time.sleep(max(due - time.monotonic(), 0))
            target.sendall(piece)
        target.shutdown(socket.SHUT_WR)


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 128


@contextlib.contextmanager
def slow(port):
    """The URL of a proxy that leads to this port of loopback, whatever it is asked for."""
    up, down = _Direction(), _Direction()

    class Tunnel(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self):
            while self.rfile.readline().strip():
                pass
            time.sleep(ROUND_TRIP_SECONDS)
            with socket.create_connection(("127.0.0.1", port)) as server:
                server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                threading.Thread(target=up.carry, args=(self.connection, server), daemon=True).start()
                down.carry(server, self.connection)

    with _Server(("127.0.0.1", 0), Tunnel) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_address[1]}"
        finally:
            listener.shutdown()
