"""Ways to run a backend other than through `load`."""

import gc
import io
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from latent_probes.cli import main
from latent_probes.common.parallel import chunks
from latent_probes.encoders.backends.in_memory import wrap
from latent_probes.encoders.cache import Cache
from latent_probes.encoders.cached import CachedEncoder
from latent_probes.encoders.devices import Options
from latent_probes.encoders.engine import Engine
from latent_probes.encoders.loading import Loader
from support import tiny
from support.project import Outcome


def cli_here(project, *arguments):
    """`latent-probes` in this process, which has already imported torch."""
    gc.freeze()  # a run collects garbage several times, and would walk through every library that is loaded
    with chdir(project.path), redirect_stdout(output := io.StringIO()), redirect_stderr(output):
        status = main([*map(str, arguments)])
    return Outcome(status, output.getvalue())


def run_here(project, *arguments):
    return cli_here(project, "run", *arguments)


def opened(spec, make_room=lambda: None, **options):
    return Loader(Cache(None), make_room).open(str(spec), Path.cwd(), Options(**options))


def in_memory(model, processor=None, **options):
    backend = wrap("model", model, processor, Options(**options))
    return CachedEncoder(Engine("model", "memory", Cache(None), lambda: backend), None)


def uncached(encoder, images):
    encoder.engine.store.clear()
    return encoder.embed(images)


@torch.inference_mode()
def plain_loop(model, processor, images, batch_size):
    """A ViT's class tokens, as transformers' own examples get them."""
    vectors = []
    for some in chunks(images, batch_size):
        pixels = processor(images=some, return_tensors="pt").pixel_values.to(model.device, model.dtype)
        vectors.append(model(pixels).last_hidden_state[:, 0].float().cpu())
    return tiny.unit(torch.cat(vectors))


class OneDevice(TorchDispatchMode):
    """As strict as a card: some of the meta device's own operators let a CPU tensor through."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        devices = {t.device.type for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor) and t.ndim}
        assert len(devices) < 2, f"{operator} mixes {devices}"
        return operator(*args, **kwargs or {})


def stays_on_meta(spec, images):
    """One forward pass on torch's meta device, which holds no data. Gives the kinds of output."""
    backend = opened(spec, device="meta").engine.backend
    inputs = backend.batch(backend.prepare(images))
    with OneDevice(), torch.no_grad():
        outputs = backend.run(inputs, True, [1, 2])
    assert {tensor.device.type for tensor in outputs.values()} == {"meta"}
    return set(outputs)
