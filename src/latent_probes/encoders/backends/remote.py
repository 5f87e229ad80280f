"""The backend for an embedding server that speaks Infinity's variant of the OpenAI embeddings API."""

from __future__ import annotations

import base64
import io
import json
import os
import re
import ssl
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Self

import numpy as np
import urllib3
from PIL import Image
from pydantic import BaseModel, PositiveFloat, TypeAdapter, ValidationError

from latent_probes.encoders.base import CUSTOM, Description, EmbedTexts, Images, Outputs
from latent_probes.encoders.redaction import redacted, without_secrets
from latent_probes.encoders.server_tokens import token_variable
from latent_probes.errors import EncoderError, NoSuchOutputError, ProbeError
from latent_probes.numerics.distances import Array, unit
from latent_probes.stimuli.study import ANCHORS

#: Infinity refuses a request with more images.
MAX_IMAGES = 32
#: The limit on the data URIs in one request. A single larger image is sent alone.
MAX_BYTES = 8 * 10**6
TIMEOUT = "LATENT_PROBES_SERVER_TIMEOUT"


class _Retry(urllib3.Retry):
    def increment(self, *arguments: Any, error: Exception | None = None, **named: Any) -> Self:  # type: ignore[override]
        """Do not retry after an untrusted certificate, which would only fail again."""
        for cause in error.args if error else ():
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise cause
        return super().increment(*arguments, error=error, **named)  # type: ignore[misc]


RETRIES = _Retry(
    total=4,
    allowed_methods=None,
    status_forcelist=[408, 429, 500, 502, 503, 504],
    backoff_factor=0.5,
    retry_after_max=60,
    raise_on_status=False,
)


class _Embedding(BaseModel):
    index: int
    embedding: list[float]


class _Reply(BaseModel):
    data: list[_Embedding]
    model: str | None = None


def _data_uri(image: Image.Image, compress_level: int = 1) -> str:
    image.save(file := io.BytesIO(), "PNG", compress_level=compress_level)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def _split_requests(images: Sequence[str], max_images: int) -> Iterator[list[str]]:
    request: list[str] = []
    for image in images:
        if request and (len(request) == max_images or sum(map(len, request)) + len(image) > MAX_BYTES):
            yield request
            request = []
        request.append(image)
    yield request


def _timeout() -> float:
    try:
        return TypeAdapter(PositiveFloat).validate_python(os.environ.get(TIMEOUT) or 60)
    except ValidationError:
        raise ProbeError(f"{TIMEOUT} takes a number of seconds, such as 60, not {os.environ[TIMEOUT]!r}.") from None


class ServerBackend:
    """Sends images to a server. Once a request has used up its retries, all later ones fail at once."""

    def __init__(self, url: str, model: str, batch_size: int | None) -> None:
        self.url, self.model, self.batch_size = url, model, min(batch_size or MAX_IMAGES, MAX_IMAGES)
        self._token_variable = token_variable(url)
        self._token = os.environ.get(self._token_variable, "").strip()
        if not re.fullmatch(r"[!-~]*", self._token):
            raise ProbeError(
                f"{self._token_variable} holds a space or a character outside ASCII. Set it to the token alone."
            )
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        self._pool = urllib3.PoolManager(headers=headers, timeout=_timeout(), retries=RETRIES)
        self._failure: str | None = None
        self._width: int | None = None
        #: The model name in the server's replies.
        self._served_model: str | None = None

    def describe(self) -> Description:
        notes = []
        if self._served_model not in (None, self.model):
            notes.append(f"The server answered with its model {self._redact(self._served_model)}.")
        return Description(CUSTOM, notes=notes, device="server", dtype="unknown")

    def prepare(self, images: Images) -> Sequence[str]:
        return [_data_uri(image) for image in images]

    def text_tower(self) -> EmbedTexts:
        raise NoSuchOutputError("a server is sent images only")

    def forward(self, prepared: Sequence[str], patches: bool, blocks: Collection[int]) -> Outputs:
        if self._failure is None:
            try:
                if self._width is None:  # nothing has been sent yet
                    self._require_image_support()
                return {"vector": self._embed(prepared)}
            except EncoderError as error:
                self._failure = f"The server at {without_secrets(self.url)} {error}"
        raise EncoderError(self._failure)

    def _embed(self, images: Sequence[str]) -> list[Array]:
        requests = _split_requests(images, self.batch_size)
        return [vector for request in requests for vector in self._vectors(self._post(request), len(request))]

    def _require_image_support(self) -> None:
        """Refuse a text-only server, which ignores `modality` and embeds the data URI as a string.

        Two PNG encodings of one image must get nearly the same vector. The yardsticks are the server's noise, from one
        file sent twice, and the distance to an unrelated image.
        """
        image, other = ANCHORS[2].draw(), ANCHORS[0].draw()
        files = [_data_uri(image), _data_uri(image), _data_uri(image, compress_level=0), _data_uri(other)]
        vectors = unit(np.nan_to_num(self._embed(files), posinf=0, neginf=0))
        repeated, recoded, unrelated = np.linalg.norm(vectors[1:] - vectors[0], axis=1)
        if recoded > max(3 * repeated, unrelated / 10, 1e-3):
            raise EncoderError(
                "gives different vectors for two files of the same pixels, so it reads the data URI as text. Give a "
                'route that takes "modality": "image", or wrap its own form of request in a py: factory.'
            )

    def _redact(self, message: object) -> str:
        """A server's message, safe to show. It may echo the request's token, query and image data."""
        text = str(message).replace(self._token, "...") if self._token else str(message)
        return " ".join(re.sub(r"[\w+/=\\-]{60,}", "...", redacted(text, [self.url])).split())[:200]

    def _post(self, images: Sequence[str]) -> bytes:
        body = {"input": list(images), "modality": "image", "encoding_format": "float"}
        if self.model:
            body["model"] = self.model
        content = json.dumps(body).encode()
        headers = {**self._pool.headers, "Content-Type": "application/json", "Content-Length": str(len(content))}
        try:  # a file object is sent in blocks, so the timeout applies to each block and not to the whole upload
            reply = self._pool.request("POST", self.url, body=io.BytesIO(content), headers=headers, redirect=False)
        except ssl.SSLCertVerificationError as error:
            raise EncoderError(
                f"has a certificate that is not trusted ({error.verify_message}). Set SSL_CERT_FILE to the PEM file "
                "of the authority that signed it, and check that it is in date and is for this host."
            ) from None
        except urllib3.exceptions.HTTPError as error:
            cause = self._redact(getattr(error, "reason", error))
            raise EncoderError(
                f"gave no reply ({cause}). Check that it is running. If it is slow, raise {TIMEOUT}."
            ) from None
        if reply.status != 200:
            remedies = dict.fromkeys([401, 403], f"Set {self._token_variable} to a token that it accepts.")
            remedies |= {413: "Lower --probe-batch-size.", 429: "Run again when it is less busy."}
            remedy = remedies.get(reply.status, "Check the address, the model's name and the server's log.")
            raise EncoderError(
                f"answered {reply.status} ({self._redact(reply.data.decode(errors='replace'))}). {remedy}"
            )
        return reply.data

    def _vectors(self, content: bytes, count: int) -> np.ndarray:
        """Parse and check a reply for `count` images, and return its vectors in the order of the request."""
        try:
            reply = _Reply.model_validate_json(content)
        except ValidationError as error:
            first = error.errors()[0]
            raise EncoderError(
                f"gave no list of embeddings ({'.'.join(map(str, first['loc'])) or 'the reply'}: {first['msg']}). "
                "Check that the address is its embeddings route, and that it gives one vector for an image."
            ) from None
        self._served_model = self._served_model or reply.model or None
        if reply.model and reply.model != self._served_model:
            raise EncoderError(
                f"changed its model from {self._redact(self._served_model)} to {self._redact(reply.model)} "
                "during the run, and two models' vectors cannot be mixed. Run again when it serves one."
            )
        rows = sorted(reply.data, key=lambda row: row.index)
        if [row.index for row in rows] != list(range(count)):
            raise EncoderError(f"did not give exactly one vector for each of {count} images. Check its log.")
        self._width = self._width or len(rows[0].embedding)
        if {len(row.embedding) for row in rows} != {self._width} or not self._width:
            raise EncoderError("gave vectors of different lengths, or empty ones. Check that it serves one model.")
        return np.array([row.embedding for row in rows])
