"""A web server on loopback that records what is posted to it."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.programs.broker import free_port


class Hook:
    """`answer` takes a body, and gives a status, or a status and headers."""

    def __init__(self, answer=lambda body: 200):
        self.answer, self.port, self.posts = answer, free_port(), []
        self.url = f"http://127.0.0.1:{self.port}/hook"

    @property
    def taken(self):
        return [json.loads(body) for _, body, _, status in self.posts if status == 200]

    def __enter__(self):
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                length = int(self.headers["content-length"])
                if len(body := self.rfile.read(length)) < length:
                    return  # the sender was killed
                answer = hook.answer(json.loads(body))
                status, headers = answer if isinstance(answer, tuple) else (answer, {})
                hook.posts.append((time.monotonic(), body, dict(self.headers), status))
                self.send_response(status)
                for header in {"content-length": "0", **headers}.items():
                    self.send_header(*header)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
