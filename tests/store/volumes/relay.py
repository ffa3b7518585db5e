"""A relay before MinIO, for the replies that Amazon documents and MinIO cannot be made to give."""

import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Relay(ThreadingHTTPServer):
    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = upstream.removeprefix("http://")
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.answer = lambda request: None
        """May give a status and a body, and MinIO then never hears of the request."""
        self.alter = lambda headers: headers
        """Changes those of MinIO's replies."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def relay(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if answer := self.server.answer(self):
            status, body = answer[0], answer[1].encode()
            headers = {"content-length": len(body)}
        else:
            connection = http.client.HTTPConnection(self.server.upstream)
            connection.request(self.command, self.path, self.body, dict(self.headers))
            reply = connection.getresponse()
            status, body = reply.status, reply.read()
            headers = {name.lower(): value for name, value in reply.getheaders()}
            headers.pop("transfer-encoding", None)
            headers = self.server.alter(headers)
            connection.close()
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay  # noqa: N815


def error(code):
    return f"<Error><Code>{code}</Code><Message>As Amazon would say.</Message></Error>"
