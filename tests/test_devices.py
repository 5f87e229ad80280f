"""What a card needs, as far as it can be shown without one."""

from functools import partial

import numpy as np
import pytest
import torch

from latent_probes import ProbeError, load
from latent_probes.encoders import devices
from latent_probes.encoders.backends import hugging_face, runtime, text_towers
from latent_probes.encoders.backends.precision import infer
from latent_probes.encoders.backends.var_network import SCALES, area_resize
from latent_probes.encoders.cache import Cache
from latent_probes.encoders.custom import from_factory
from latent_probes.encoders.engine import Options
from support import tiny, toys
from support.running import OneDevice, stays_on_meta


@pytest.mark.parametrize("name", ["vit", "dinov2", "mae", "clip", "siglip", "swin", "resnet"])
def test_a_tower_leaves_nothing_on_the_cpu(name, tmp_path, images):
    assert {"vector", "patches", "block 2 patches"} <= stays_on_meta(tiny.save(tiny.build(name), tmp_path), images)


def test_nor_does_a_tokenizer(tmp_path, images):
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
    def place(model, options):
        if options.device == "mps" and when == "loading":
            raise error
        for module in model.modules() if options.device == "mps" else ():
            module.register_forward_pre_hook(raising(error))
        return model.eval()

    tiny.tokenizer(folder := tiny.save(model := tiny.build("clip"), tmp_path / "m"))
    texts = load(folder, device="cpu").embed_text(["a star"])
    monkeypatch.setattr(hugging_face, "place", place)
    monkeypatch.setattr(text_towers, "place", place)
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


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
        "DefaultCPUAllocator: not enough memory: you tried to allocate 1073741824 bytes.",
        "The paging file is too small for this operation to complete.",
        "MPS backend out of memory",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED",
        "Invalid buffer size: 18.75 GB",
    ],
)
def test_each_way_to_run_out_of_memory_halves_the_batch(message, images):
    def model(batch):
        if len(batch) > 2:
            raise RuntimeError(message)
        return toys.thumbnails()(batch)

    encoder = from_factory("small card", lambda: model, Cache(None), Options())
    np.testing.assert_allclose(encoder.embed(images), load("py:support.toys:thumbnails").embed(images))
    assert encoder.batch_size == 2


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="the newer switches came with torch 2.9")
@pytest.mark.parametrize("before", ["none", "tf32", "ieee"])
@pytest.mark.parametrize("matmul", ["none", "tf32"])
def test_switches_that_followed_their_parent_still_do(before, matmul, request):
    backends, cudnn = torch.backends, torch.backends.cudnn
    switches = [backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv, cudnn, cudnn.conv, cudnn.rnn]

    def under(parent):
        backends.fp32_precision = parent
        return [switch.fp32_precision for switch in switches]

    for switch in (backends, backends.cuda.matmul):
        request.addfinalizer(partial(setattr, switch, "fp32_precision", switch.fp32_precision))
    backends.cuda.matmul.fp32_precision = matmul
    expected = {parent: under(parent) for parent in ("none", "ieee", "tf32")}
    under(before)
    assert infer(None, lambda: {switch.fp32_precision for switch in switches}) == {"ieee"}
    assert backends.fp32_precision == before
    assert {parent: under(parent) for parent in expected} == expected


def test_tf32_is_off_in_a_way_that_cudnns_flags_accept_and_is_restored(images, request):
    def switches():
        return torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32

    def model(batch):
        with torch.backends.cudnn.flags(enabled=False):
            pass
        seen.add(switches())
        return toys.thumbnails()(batch)

    request.addfinalizer(partial(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision()))
    torch.set_float32_matmul_precision("high")
    seen = set()
    from_factory("flags", lambda: model, Cache(None), Options()).embed(images)
    assert seen == {(False, False)} and switches() == (True, True)


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="the newer switches came with torch 2.9")
def test_the_newer_switches_are_restored_too(request):
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    assert infer(None, lambda: {matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision}) == {"ieee"}
    assert matmul.fp32_precision == torch.backends.cudnn.conv.fp32_precision == "tf32"
