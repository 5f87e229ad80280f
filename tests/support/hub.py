"""A Hugging Face hub on loopback, which serves folders and can be made to fail or stall."""

import hashlib
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import pytest


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append(path)
        if hub.mode == "stall":
            return hub.closing.wait()
        if isinstance(hub.mode, int):
            return self.reply(hub.mode, b"{}")
        if hub.mode == "limited" and len(hub.requests) <= 4:
            return self.reply(429, b"{}", {"Retry-After": 1})
        if path.startswith("/api/") and isinstance(hub.listing, int):
            return self.reply(hub.listing, b"{}")
        for name, folder in list(hub.repositories.items()):
            repository, _, branch = name.partition("@")
            files = {f.relative_to(folder).as_posix(): f.read_bytes() for f in sorted(folder.rglob("*")) if f.is_file()}
            commit = hashlib.sha1(b"".join(files.values())).hexdigest()
            for revision in [branch or "main", commit][: 1 + hub.serves_commits]:
                if path.endswith(f"/{repository}/revision/{revision}"):
                    info = {"id": repository, "sha": commit, "siblings": [{"rfilename": file} for file in files]}
                    return self.reply(200, json.dumps(info | hub.listing).encode())
                if (file := path.partition(f"/{repository}/resolve/{revision}/")[2]) in files:
                    if hub.mode == "gated":
                        return self.reply(403, b"{}", {"X-Error-Code": "GatedRepo"})
                    if file in hub.faults:
                        return self.reply(hub.faults[file], b"{}")
                    etag = hashlib.sha1(files[file]).hexdigest()
                    reported_commit = {"of each file": etag, "always new": f"{len(hub.requests):040}"}.get(
                        hub.commits, commit
                    )
                    if self.command == "GET":
                        hub.repositories |= hub.pushes.pop(file, {})
                    return self.reply(200, files[file], {"X-Repo-Commit": reported_commit, "ETag": f'"{etag}"'})
        return self.reply(hub.absent, b"{}", {"X-Error-Code": "EntryNotFound"} if hub.absent == 404 else None)

    def reply(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "GET":
            return
        if self.server.mode == "stall-in-download" and headers:
            self.server.closing.wait()
        elif self.server.mode == "slow" and self.path.endswith("safetensors"):
            for start in range(0, len(body), step := len(body) // 15):
                self.wfile.write(body[start : start + step])
                self.server.closing.wait(0.04)
        else:
            self.wfile.write(body)


@contextmanager
def serving(repositories):
    """Serves folders by "org/name" or "org/name@BRANCH".

    Set `.mode` to "stall", "stall-in-download", "slow", "limited", "gated" or an HTTP status. For a mirror, `.listing`
    is a status or fields that replace the listing's, `.commits` is "of each file" or "always new", `.absent` is the
    status of a file that is not there, and `.faults` those of files that are. `.pushes` holds, by file, the
    repositories that replace the served ones once that file has been downloaded.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.repositories, hub.mode, hub.requests, hub.closing = repositories, "serve", [], threading.Event()
        hub.listing, hub.commits, hub.serves_commits, hub.absent = {}, "true", True, 403
        hub.faults, hub.pushes = {}, {}
        hub.url = f"http://127.0.0.1:{hub.server_port}"
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield hub
        finally:
            hub.closing.set()
            hub.shutdown()


@contextmanager
def mock_hub(project, repositories):
    """For a project's commands."""
    with serving(repositories) as hub:
        project.env = {name: value for name, value in project.env.items() if not name.startswith("HF_")} | {
            "HF_ENDPOINT": hub.url,
            "HF_HOME": str(project.path / ".hub"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DOWNLOAD_TIMEOUT": "1",
            "LATENT_PROBES_HUB_TIMEOUT": "3",
            "NO_PROXY": "127.0.0.1",
        }
        yield hub


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """For this process. Put folders in its `.repositories`."""
    from huggingface_hub import constants, file_download, hf_hub_url
    from huggingface_hub.utils import _http

    with serving({}) as server:
        settings = {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DOWNLOAD_TIMEOUT": 10,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
            if hasattr(file_download, name):  # huggingface-hub 0.36 keeps copies
                monkeypatch.setattr(file_download, name, value)
        assert hf_hub_url("some/model", "config.json").startswith(server.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("LATENT_PROBES_HUB_TIMEOUT", "10")
        server.waits = []  # the client's pauses before it retries
        for module in (file_download, _http):
            monkeypatch.setattr(module, "time", SimpleNamespace(**vars(time) | {"sleep": server.waits.append}))
        yield server
