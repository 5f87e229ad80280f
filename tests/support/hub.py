"""A Hugging Face hub on loopback, which serves folders and can be made to fail or stall."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append(path)
        if hub.mode == "stall":
            return hub.closing.wait()
        if isinstance(hub.mode, int):
            return self.reply(hub.mode, b"{}")
        for repository, folder in hub.repositories.items():
            files = {f.relative_to(folder).as_posix(): f.read_bytes() for f in sorted(folder.rglob("*")) if f.is_file()}
            commit = hashlib.sha1(b"".join(files.values())).hexdigest()
            if f"/{repository}/tree/" in path:
                rows = [{"type": "file", "path": n, "size": len(data), "oid": "0" * 40} for n, data in files.items()]
                return self.reply(200, json.dumps(rows).encode())
            if f"/{repository}/resolve/" in path and (name := path.split("/resolve/")[1].partition("/")[2]) in files:
                headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(files[name]).hexdigest()}"'}
                return self.reply(200, files[name], headers, stall=hub.mode == "stall-in-download")
        return self.reply(403, b"{}")

    def reply(self, status, body, headers=None, stall=False):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET" and stall:
            self.server.closing.wait()
        elif self.command == "GET":
            self.wfile.write(body)


@contextmanager
def mock_hub(project, repositories):
    """Point the project at it. Set `.mode` to "stall", "stall-in-download" or an HTTP status."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.repositories, hub.mode, hub.requests, hub.closing = repositories, "serve", [], threading.Event()
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        project.env = {name: value for name, value in project.env.items() if not name.startswith("HF_")} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(project.path / ".hub"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DOWNLOAD_TIMEOUT": "1",
            "LATENT_PROBES_HUB_TIMEOUT": "3",
            "NO_PROXY": "127.0.0.1",
        }
        try:
            yield hub
        finally:
            hub.closing.set()
            hub.shutdown()
