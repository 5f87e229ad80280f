"""A small server on 127.0.0.1, in Infinity's form of the embeddings API, that misbehaves on request."""

import base64
import io
import json
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image


def _trigrams(text):
    codes = [zlib.crc32(text[at : at + 3].encode()) % 64 for at in range(min(len(text), 300))]
    return [codes.count(code) for code in range(64)]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, content, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.sizes.append(len(request["input"]))
        trouble = server.troubles.pop(0) if server.troubles else server.usually
        if server.token and (given := self.headers["Authorization"]) != f"Bearer {server.token}":
            return self.reply(401, {"detail": f"{given} is not known"})
        if len(request["input"]) > 32 or request["modality"] != "image":
            return self.reply(422, {"detail": "at most 32 images"})
        if server.reads_text:
            rows = [{"index": at, "embedding": _trigrams(uri)} for at, uri in enumerate(request["input"])]
            return self.reply(200, {"data": rows})
        images = [Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))) for uri in request["input"]]
        rows = [{"index": at, "embedding": row.tolist()} for at, row in enumerate(server.embed(images))][::-1]
        match trouble:
            case "stall":
                server.stopping.wait()
            case "hang up":
                pass
            case "cut short":
                self.reply(200, b'{"data": [', **{"Content-Length": 1000})
            case "redirect":
                self.reply(307, {}, Location=server.url)
            case int():
                self.reply(trouble, {"detail": f"{self.headers} {request}"}, **{"Retry-After": 0})
            case bytes():
                self.reply(200, trouble)
            case _:
                self.reply(200, {"model": server.model, "data": trouble(rows) if trouble else rows})


class Server(ThreadingHTTPServer):
    """Its replies are always in reverse order. Each request meets the next of `troubles`, and later ones `usually`.

    A trouble is a word that `Handler` knows, a status, a whole body, or a function that changes the rows.
    """

    def __init__(self, embed, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.embed, self.token, self.troubles, self.usually, self.sizes = embed, None, [], None, []
        self.model, self.reads_text = "toy", False
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/embeddings"
        self.spec, self.stopping = f"{self.url}#toy", threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.stopping.set()
        self.shutdown()
        self.server_close()
