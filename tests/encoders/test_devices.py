"""Choosing a device, the fallback from MPS, and keeping every tensor on the device, all without a GPU."""

from functools import partial

import numpy as np
import pytest
import torch

from latent_probes import ProbeError, load
from latent_probes.encoders import devices
from latent_probes.encoders.backends import hugging_face, runtime
from latent_probes.encoders.backends.var_network import SCALES, area_resize
from latent_probes.encoders.cache import Cache
from support import tiny
from support.running import OneDevice, stays_on_meta


@pytest.mark.parametrize(
    "name", tiny.quick_only(["vit", "dinov2", "mae", "clip", "siglip", "swin", "resnet"], "mae", "clip")
)
def test_a_tower_leaves_nothing_on_the_cpu(name, tmp_path, images):
    assert {"vector", "patches", "block 2 patches"} <= stays_on_meta(tiny.save(tiny.build(name), tmp_path), images)


@pytest.mark.integration
def test_a_tokenizer_leaves_nothing_on_the_cpu(tmp_path, images):
    torch.save(tiny.var_weights(), tmp_path / "vae.pth")
    tiny.vq_model().save_pretrained(tmp_path / "vq")
    for spec in (f"var-vae:{tmp_path / 'vae.pth'}", f"vq:{tmp_path / 'vq'}"):
        assert stays_on_meta(spec, images) == {"tokens", "vector", "patches"}


def test_a_tensor_left_on_the_cpu_would_fail():
    with OneDevice(), pytest.raises(AssertionError, match="mixes"):
        torch.nn.functional.conv2d(torch.ones(1, 1, 4, 4), torch.ones(1, 1, 2, 2, device="meta"))


@pytest.mark.parametrize("side", SCALES)
def test_vars_area_resize_is_adaptive_pooling(side):
    latent = torch.randn(2, 3, 16, 16)
    torch.testing.assert_close(area_resize(latent, side), torch.nn.functional.adaptive_avg_pool2d(latent, side))


def test_a_failed_cuda_check_is_not_remembered_and_a_card_is(monkeypatch):
    monkeypatch.setattr(devices, "_drivers", lambda: ["nvidia0"])
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    store, chosen = Cache(None), []
    for available in (False, True, False):
        monkeypatch.setattr(torch.cuda, "is_available", partial(bool, available))
        chosen.append(devices.choose_device("auto", store))
    assert chosen == ["cpu", "cuda:0", "cuda:0"]


@pytest.fixture
def mac(monkeypatch):
    """torch claims MPS. Whatever is made there is really on the CPU."""
    ones = torch.ones
    monkeypatch.setattr(devices, "_drivers", lambda: ["darwin"])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(
        torch,
        "ones",
        lambda *size, device=None, **named: ones(*size, device=None if device == "mps" else device, **named),
    )


NO_MEMORY = RuntimeError("MPS backend out of memory (MPS allocated: 0 bytes). Tried to allocate 256 bytes.")
NO_OPERATOR = NotImplementedError("The operator 'aten::upsample_bicubic2d.out' is not implemented for the MPS device.")


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


def test_mps_that_cannot_allocate_is_passed_over_and_not_remembered(mac, monkeypatch, capsys):
    store = Cache(None)
    with monkeypatch.context() as virtual:
        virtual.setattr(torch, "ones", raising(NO_MEMORY))
        assert devices.choose_device("auto", store) == "cpu" and "MPS allocated" in capsys.readouterr().err
        with pytest.raises(ProbeError, match="not available"):
            devices.choose_device("mps", store)
    assert devices.choose_device("auto", store) == "mps"


@pytest.mark.parametrize(("error", "when"), [(NO_MEMORY, "loading"), (NO_MEMORY, "running"), (NO_OPERATOR, "running")])
def test_auto_falls_back_from_mps_and_a_named_device_does_not(error, when, mac, tmp_path, images, monkeypatch, capsys):
    def to_device(model, options):
        if options.device == "mps" and when == "loading":
            raise error
        for module in model.modules() if options.device == "mps" else ():
            module.register_forward_pre_hook(raising(error))
        return model.eval()

    tiny.tokenizer(folder := tiny.save(model := tiny.build("clip"), tmp_path / "m"))
    texts = load(folder, device="cpu").embed_text(["a star"])
    monkeypatch.setattr(hugging_face, "to_device", to_device)
    np.testing.assert_allclose(load(folder).embed(images), tiny.own_vectors("clip", model, images), atol=1e-5)
    assert "runs on the CPU" in capsys.readouterr().err
    warm = load(folder)
    assert warm.describe().device == "cpu" and "MPS failed" in " ".join(warm.describe().notes)
    np.testing.assert_allclose(warm.embed_text(["a star"]), texts, atol=1e-5)
    with pytest.raises(ProbeError):
        load(folder, device="mps").embed(images)


def test_the_cards_cache_is_freed_before_batches_are_sized(monkeypatch):
    free = [0]
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: free.append(10**9))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free[-1], 10**9))
    assert runtime._batch_size(torch.device("cuda"), torch.nn.Linear(8, 8)) == 128
