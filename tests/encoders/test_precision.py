"""`infer`: evaluation mode and full float32 during a forward pass, and everything restored afterwards."""

from functools import partial

import numpy as np
import pytest
import torch

from latent_probes.encoders.backends.precision import infer
from latent_probes.encoders.cache import Cache
from latent_probes.encoders.custom import from_factory
from latent_probes.encoders.devices import Options
from support import toys
from support.running import in_memory


@pytest.mark.integration
def test_a_module_from_torch_export_which_refuses_eval_runs(images):
    def transform(image):
        return torch.tensor(np.array(image.resize((8, 8)))).permute(2, 0, 1).float()

    model = torch.export.export(torch.nn.Flatten(), (torch.ones(1, 3, 8, 8),)).module()
    assert in_memory(model, transform, batch_size=1).embed(images[:2]).shape == (2, 192)


class CachesItsWeight(torch.nn.Linear):
    """As LeViT caches its attention biases."""

    cached = None

    def train(self, mode=True):
        self.cached = None
        return super().train(mode)

    def forward(self, x):
        self.cached = self.weight.clone() if self.cached is None else self.cached
        return x @ self.cached.T


def test_modes_are_switched_by_the_modules_own_methods_and_each_is_restored():
    shared = torch.nn.Dropout()
    frozen = torch.nn.Sequential(torch.nn.BatchNorm1d(2), shared)
    model = torch.nn.Sequential(shared, CachesItsWeight(2, 2), frozen)
    frozen.eval(), shared.train()
    before = [module.training for module in model.modules()]
    assert not any(infer(model, lambda: [model(torch.ones(1, 2)), [m.training for m in model.modules()]])[1])
    assert model[1].cached is None and [module.training for module in model.modules()] == before
    with pytest.raises(ZeroDivisionError):
        infer(model, lambda: 1 / 0)
    assert [module.training for module in model.modules()] == before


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
