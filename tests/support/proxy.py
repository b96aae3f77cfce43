"""An HTTP proxy in front of a test's S3 server, which misbehaves on request."""

import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class FaultyProxy(ThreadingHTTPServer):
    """Each PUT takes the next of `put_faults`, and each HEAD of `head_faults`; any other request takes `fault`.

    A fault is a status to answer with, "lose request", "lose reply", "corrupt", "hang", or a float: seconds of delay.
    """

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream_port = upstream_port
        self.put_faults = []
        self.head_faults = []
        self.fault = None
        self.closing = threading.Event()
        self.authorization = None
        self.dropped_header = None
        self.requests = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def relay(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append((self.command, self.path))
        proxy.authorization = self.headers.get("Authorization")
        faults = {"PUT": proxy.put_faults, "HEAD": proxy.head_faults}.get(self.command)
        fault = faults.pop(0) if faults else proxy.fault
        if fault == "hang":
            proxy.closing.wait()
            return
        if isinstance(fault, float) and proxy.closing.wait(fault):
            return
        if isinstance(fault, int):
            self.send_error(fault)
            return
        if fault == "lose request":
            return
        if fault == "corrupt":
            body = bytes([body[0] ^ 1]) + body[1:]
        headers = {name: value for name, value in self.headers.items() if name.lower() != proxy.dropped_header}
        upstream = http.client.HTTPConnection("127.0.0.1", proxy.upstream_port)
        upstream.request(self.command, self.path, body, headers)
        reply = upstream.getresponse()
        contents = reply.read()
        upstream.close()
        if fault == "lose reply":
            return
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(contents)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass
