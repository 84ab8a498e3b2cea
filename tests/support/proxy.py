"""Stands between vcctl and the real API server, records every request, and makes chosen ones go wrong."""

import contextlib
import http.client
import itertools
import json
import re
import socket
import ssl
import sys
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl

HOP_HEADERS = {"connection", "content-length", "transfer-encoding", "date", "server"}


class Request(SimpleNamespace):
    """method, target (path and query as sent), path, query (a dict), headers, body, and the reply's code."""

    @property
    def json(self):
        return json.loads(self.body)


class Proxy:
    """Point vcctl at `kubeconfig`, or at `kubeconfig_for(cluster.user(...))`.

    Each fault takes these keywords, and returns an object whose `hits` counts how often it has struck:
      path    a regular expression searched for in the path and query; by default every request
      method  "GET", "POST", ..., or "WRITE" for all but GET
      nth     strike from the nth matching request on (1)
      times   strike so many times (1); None is for ever
      after   let the API server carry out the request first, and spoil only the reply
    """

    def __init__(self, plane, *, remember=False):
        """With `remember`, for a cluster that does not change, a read that no fault strikes is forwarded only once."""
        self.requests = []
        self.ahead = 0
        """Seconds by which the server's clock is said to be ahead."""
        self._replies = {} if remember else None
        self._plane, self._faults, self._sockets = plane, [], set()
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._epoch = 0
        self._identities, self._numbers = {}, itertools.count()
        self._tls = plane.authority.server_context()
        self._tls.verify_mode = ssl.CERT_OPTIONAL
        self._listener = _Listener(("127.0.0.1", 0), _Handler)
        self._listener.proxy = self
        self.server = f"https://127.0.0.1:{self._listener.server_port}"
        self.kubeconfig = plane.write_kubeconfig(server=self.server)

    def __enter__(self):
        threading.Thread(target=self._listener.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._listener.shutdown()
        self._listener.server_close()
        self.disconnect()

    def kubeconfig_for(self, kubeconfig):
        path = Path(f"{kubeconfig}-proxied-{next(self._numbers)}")
        path.write_text(Path(kubeconfig).read_text().replace(self._plane.server, self.server))
        return str(path)

    @property
    def writes(self):
        return [request for request in self.requests if request.method != "GET"]

    def seen(self, path):
        """The requests whose path and query match this regular expression."""
        return [request for request in self.requests if re.search(path, request.target)]

    def fail(self, code, path="", *, body=None, message="injected fault", retry_after=None, headers=None, **when):
        """Answer `code`, with a Status unless `body` (bytes, or data to send as JSON) is given."""
        reason = {410: "Expired", 422: "Invalid", 500: "InternalError"}.get(code)
        status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": message}
        body = status | {"reason": reason or HTTPStatus(code).phrase.replace(" ", "")} if body is None else body
        fields = {"Content-Type": "text/plain" if isinstance(body, bytes) else "application/json"} | (headers or {})
        fields |= {} if retry_after is None else {"Retry-After": str(retry_after)}
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        return self._add(lambda handler, _: handler.answer(code, fields.items(), data), path, **when)

    def drop(self, path="", **when):
        """Hang up without a word."""
        return self._add(lambda handler, _: handler.hang_up(), path, **when)

    def hang(self, path="", **when):
        """Never answer."""
        return self._add(lambda handler, _: (self._closed.wait(), handler.hang_up()), path, **when)

    def cut(self, path="", **when):
        """Hang up half-way through the real reply."""
        return self._add(lambda handler, reply: handler.spoil(reply, stall=False), path, after=True, **when)

    def stall(self, path="", *, trickle=None, **when):
        """Go silent half-way through the real reply, or go on at one byte every `trickle` seconds."""
        return self._add(lambda handler, reply: handler.spoil(reply, True, trickle), path, after=True, **when)

    def on(self, callback, path="", **when):
        """Call `callback(request)` before forwarding (with `after`, before replying), and carry on as normal."""
        return self._add(None, path, callback=callback, **when)

    def clear(self):
        """Lift every fault and forget the requests so far."""
        with self._lock:
            self._faults, self.requests = [], []

    def disconnect(self):
        """Break every open connection, watches included."""
        for connection in list(self._sockets):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def silence(self):
        """Let the streams that are open now deliver nothing more, as when a NAT forgets a connection."""
        self._epoch += 1

    def _add(self, act, path, *, method=None, nth=1, times=1, after=False, callback=None):
        fault = SimpleNamespace(act=act, path=path, method=method, after=after, callback=callback)
        fault.skip, fault.times, fault.hits = nth - 1, times, 0
        with self._lock:
            self._faults.append(fault)
        return fault

    def _strike(self, request):
        """Record a request; return the callbacks that are due, then the first fault that is."""
        due = []
        with self._lock:
            self.requests.append(request)
            for fault in self._faults:
                methods = (None, request.method, request.method != "GET" and "WRITE")
                if fault.method in methods and re.search(fault.path, request.target):
                    fault.skip -= 1
                    taken = fault.act and any(other.act for other in due)
                    if fault.skip < 0 and fault.hits != fault.times and not taken:
                        fault.hits += 1
                        due.append(fault)
        return sorted(due, key=lambda fault: fault.callback is None)

    def _upstream(self, peer):
        """A connection to the API server under the same client certificate's name, if there was one."""
        name = peer and dict(pair for part in peer["subject"] for pair in part)["commonName"]
        if name not in self._identities:
            self._identities[name] = self._plane.authority.client_context(name)
        return http.client.HTTPSConnection("127.0.0.1", self._plane.port, context=self._identities[name])


class _Listener(ThreadingHTTPServer):
    request_queue_size = 128

    def finish_request(self, request, address):
        with self.proxy._tls.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, address)

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), OSError | http.client.HTTPException):  # hang-ups are routine here
            super().handle_error(request, address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.proxy = self.server.proxy
        self.upstream = self.proxy._upstream(self.connection.getpeercert())
        if self.proxy._replies is None:
            self.upstream.connect()
        sockets = {self.connection, self.upstream.sock} - {None}
        self.proxy._sockets |= sockets
        try:
            super().handle()
        finally:
            self.proxy._sockets -= sockets
            self.upstream.close()

    def serve(self):
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = self.record = Request(method=self.command, target=self.path, path=path, body=body, code=None)
        request.query, request.headers = dict(parse_qsl(query)), self.headers
        due, reply = self.proxy._strike(request), None
        known, key = self.proxy._replies if self.command == "GET" else None, (self.path, self.headers["Accept"])
        if known and key in known and not due:
            return self.answer(*known[key])
        for after in (False, True):
            if after:
                self.upstream.request(self.command, self.path, body or None, self.headers)
                reply = self.upstream.getresponse()
            for fault in (fault for fault in due if fault.after == after):
                if fault.callback:
                    fault.callback(request)
                    continue
                fault.act(self, reply)
                self.upstream.close()  # its reply may be unread
                return None
        if {"true", "1"} & {request.query.get("watch"), request.query.get("follow")} and reply.status == 200:
            return self.relay(reply)
        answer = reply.status, reply.getheaders(), reply.read()
        if known is not None:
            known[key] = answer
        return self.answer(*answer)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def begin(self, code, headers, framing):
        self.record.code = code
        self.send_response_only(code)
        kept = (pair for pair in headers if pair[0].lower() not in (*HOP_HEADERS, "date"))
        for name, value in [*kept, framing, ("Date", self.date_time_string(time.time() + self.proxy.ahead))]:
            self.send_header(name, value)
        self.end_headers()

    def answer(self, code, headers, body):
        self.begin(code, headers, ("Content-Length", len(body)))
        self.wfile.write(body)

    def relay(self, reply):
        epoch = self.proxy._epoch
        self.begin(reply.status, reply.getheaders(), ("Transfer-Encoding", "chunked"))
        while True:
            chunk = reply.read1(1 << 16)
            if epoch != self.proxy._epoch:
                self.proxy._closed.wait()
                return self.hang_up()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            if not chunk:
                return None

    def spoil(self, reply, stall, trickle=None):
        body = reply.read()
        self.begin(reply.status, reply.getheaders(), ("Content-Length", len(body)))
        self.wfile.write(body[: len(body) // 2])
        for byte in body[len(body) // 2 :] if stall else b"":
            if self.proxy._closed.wait(trickle):
                break
            self.wfile.write(bytes([byte]))
        self.hang_up()

    def hang_up(self):
        self.close_connection = True
