"""A Hugging Face hub on loopback, which serves the weights that it is given and refuses all others."""

import hashlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from huggingface_hub import constants


@contextmanager
def mock_hub(weights, cache):
    """`weights` maps repositories to the bytes of their model.safetensors. Yields those that were downloaded."""
    fetched = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name, _, file = self.path[1:].partition("/resolve/")
            body = weights.get(name, b"") if file.endswith("/model.safetensors") else b""
            self.send_response(200 if body else 403)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return name, body

        def do_GET(self):
            name, body = self.do_HEAD()
            fetched.extend([name] * bool(body))
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server, pytest.MonkeyPatch.context() as patch:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setattr(constants, "ENDPOINT", address)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}")
        patch.setattr(constants, "HF_HUB_CACHE", str(cache))
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10)
        try:
            yield fetched
        finally:
            server.shutdown()
