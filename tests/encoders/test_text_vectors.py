"""`embed_text` against the library's own text vectors."""

import string

import numpy as np
import pytest
import torch
import transformers as tf
from tokenizers import Tokenizer, models

from latent_probes import ProbeError, load
from latent_probes.encoders.cache import Cache
from latent_probes.encoders.custom import from_factory
from latent_probes.encoders.devices import Options
from latent_probes.errors import NotApplicableError
from support import tiny, toys
from support.running import in_memory, opened

TEXTS = ["a red circle", "two blue squares and a star", "a red circle"]


def saved(name, folder, seed=0):
    model = tiny.build(name, seed)
    return model, tiny.tokenizer(tiny.save(model, folder))


@torch.no_grad()
def own(model, tokenizer):
    """One text at a time, so that no padding but the model's own is in it."""
    length = {"padding": "max_length", "max_length": 64} if "siglip" in model.config.model_type else {}
    inputs = [tokenizer([text], return_tensors="pt", **length) for text in TEXTS]
    return tiny.unit(torch.cat([tiny.features(model.get_text_features(**one)) for one in inputs]))


@pytest.mark.parametrize("name", ["clip", "siglip"])
def test_a_folder_and_a_model_in_memory(name, tmp_path):
    model, tokenizer = saved(name, tmp_path / "m")
    by_name = in_memory(tf.AutoModel.from_pretrained(tmp_path / "m"))
    for encoder in (load(tmp_path / "m"), in_memory(model.train(), (tiny.processor(), tokenizer)), by_name):
        vectors = encoder.embed_text(TEXTS)
        np.testing.assert_allclose(vectors, own(model, tokenizer), atol=1e-5)
        assert vectors.dtype == np.float32 and not np.allclose(vectors[0], vectors[1], atol=1e-3)
    assert model.training


@pytest.mark.parametrize("kind", tiny.quick_only(["metaclip_2", "siglip2"], "siglip2"))
def test_metaclip_2_and_siglip_2(kind, tmp_path):
    vision = tiny.LAYERS | {"patch_size": 8} if kind == "siglip2" else tiny.VIT
    config = tf.AutoConfig.for_model(kind, vision_config=vision, text_config=tiny.TEXT)
    folder = tiny.save(model := tiny.trained(tf.AutoModel.from_config(config)), tmp_path / "m")
    if kind == "siglip2":
        tiny.pillow_processor("Siglip2")(patch_size=8).save_pretrained(folder)
    expected = own(model, tiny.tokenizer(folder))
    np.testing.assert_allclose(load(folder).embed_text(TEXTS), expected, atol=1e-5)


@pytest.mark.parametrize(("settings", "same"), [({}, True), ({"do_lower_case": False}, False)])
def test_siglip_is_given_lower_case_though_its_tokenizer_keeps_capitals(settings, same, tmp_path):
    vocabulary = {token: index for index, token in enumerate(["<pad>", " ", *string.ascii_letters])}
    cased = Tokenizer(models.BPE(vocabulary, []))
    tokenizer = tf.PreTrainedTokenizerFast(
        tokenizer_object=cased, pad_token="<pad>", model_input_names=["input_ids"], **settings
    )
    tokenizer.save_pretrained(tiny.save(model := tiny.build("siglip"), tmp_path / "m"))
    for encoder in (load(tmp_path / "m"), in_memory(model, (tiny.processor(), tokenizer))):
        np.testing.assert_allclose(encoder.embed_text(TEXTS), own(model, tokenizer), atol=1e-5)
        capitals = encoder.embed_text([text.title() for text in TEXTS])
        assert np.allclose(capitals, own(model, tokenizer), atol=1e-5) == same


@pytest.mark.parametrize("name", tiny.quick_only(["clip", "siglip"], "clip"))
def test_a_checkpoint_has_its_own_text_weights_or_else_its_bases(name, tmp_path):
    (base, tokenizer), tuned = saved(name, tmp_path / "base"), tiny.build(name, 1)
    state = tiny.prefixed("net.", tuned.state_dict())
    torch.save({"state_dict": state}, tmp_path / "whole.ckpt")
    torch.save({key: t for key, t in state.items() if "text_" not in key}, tmp_path / "image.pt")
    torch.save({key: t for key, t in state.items() if "final_layer_norm" not in key}, tmp_path / "part.pt")
    for file, owner in [("whole.ckpt", tuned), ("image.pt", base)]:
        encoder = load(f"{tmp_path / 'base'}+{tmp_path / file}")
        np.testing.assert_allclose(encoder.embed_text(TEXTS), own(owner, tokenizer), atol=1e-5)
        assert any("the base's" in note for note in encoder.describe().notes) == (owner is base)
    with pytest.raises(ProbeError, match=r"missing 2 .*final_layer_norm"):
        load(f"{tmp_path / 'base'}+{tmp_path / 'part.pt'}").embed_text(TEXTS)

    newer, _ = saved(name, tmp_path / "base", 2)
    vectors = load(f"{tmp_path / 'base'}+{tmp_path / 'image.pt'}").embed_text(TEXTS)
    np.testing.assert_allclose(vectors, own(newer, tokenizer), atol=1e-5)


@pytest.mark.integration
def test_an_adapter_is_merged_into_the_text_tower_and_loose_lora_is_refused(tmp_path):
    model, tokenizer = saved("clip", tmp_path / "base")
    before, loose = own(model, tokenizer), {"text_model.encoder.layers.0.self_attn.q_proj.lora_A": torch.ones(2, 32)}
    torch.save(model.state_dict() | loose, tmp_path / "loose.pt")
    with pytest.raises(ProbeError, match="LoRA weights"):
        load(f"{tmp_path / 'base'}+{tmp_path / 'loose.pt'}").embed_text(TEXTS)
    tiny.lora(model).save_pretrained(tmp_path / "adapter")
    vectors = load(f"{tmp_path / 'base'}+{tmp_path / 'adapter'}").embed_text(TEXTS)
    np.testing.assert_allclose(vectors, own(model, tokenizer), atol=1e-5)
    assert not np.allclose(vectors, before, atol=1e-3)


def test_a_second_run_loads_nothing_until_the_tokenizer_changes(tmp_path, monkeypatch):
    model, _ = saved("clip", folder := tmp_path / "m")
    first = load(folder).embed_text(TEXTS)
    with monkeypatch.context() as patch:
        patch.delattr("latent_probes.encoders.checkpoint._build_tower")
        np.testing.assert_array_equal(load(folder).embed_text(TEXTS), first)
    expected = own(model, tiny.tokenizer(folder, "zyxwvutsrqponmlkjihgfedcba"))
    assert not np.allclose(expected, first, atol=1e-3)
    np.testing.assert_allclose(load(folder).embed_text(TEXTS), expected, atol=1e-5)


def test_one_tower_does_not_push_out_the_other(tmp_path, images):
    saved("clip", tmp_path / "m")
    releases = []
    encoder = opened(tmp_path / "m", lambda: releases.append(encoder.release()))
    for image, text in zip(images, TEXTS, strict=False):
        encoder.embed([image]), encoder.embed_text([text])
    assert len(releases) == 1


def test_a_model_without_text_vectors_says_why(tmp_path):
    saved("clip", tmp_path / "clip")
    untokenized = tiny.save(tiny.build("clip"), tmp_path / "bare")
    for encoder, reason in [
        (load("pixels"), "no text tower"),
        (load("py:support.toys:thumbnails"), "no text tower"),
        (load(tiny.save(tiny.build("dinov2"), tmp_path / "dinov2")), "no text tower"),
        (in_memory(tiny.build("dinov2"), tiny.processor()), "no text tower"),
        (load(tmp_path / "clip").layers([1])[1], "no text tower"),
        (load(tmp_path / "clip", readout="cls"), "cls readout is not in the text tower's space"),
        (load(untokenized), "no tokenizer files"),
        (in_memory(tf.AutoModel.from_pretrained(untokenized)), "tokenizer is unknown"),
        (in_memory(tiny.build("clip"), tiny.processor()), "tokenizer is unknown"),
    ]:
        with pytest.raises(NotApplicableError, match=reason):
            encoder.embed_text(TEXTS)


class Captioned:
    fingerprint = "1"

    def __init__(self, vector):
        self.embed, self.vector, self.asked = toys.thumbnails(), vector, []

    def embed_text(self, texts):
        self.asked += texts
        return [self.vector(text) for text in texts]


def test_a_python_model_is_asked_for_each_text_once(images):
    store, width = Cache(None), len(toys.thumbnails()(images)[0])
    model = Captioned(lambda text: np.eye(width)[len(text)] * 3)
    for _ in range(2):
        vectors = from_factory("mine", lambda: model, store, Options()).embed_text(TEXTS)
    np.testing.assert_array_equal(vectors, np.eye(width)[[12, 27, 12]])
    assert model.asked == TEXTS[:2]


@pytest.mark.parametrize(
    ("vector", "texts", "phrase"),
    [
        (lambda width: np.full(width, np.nan), TEXTS, "non-finite"),
        (np.zeros, TEXTS, "zero vector"),
        (lambda width: np.ones(width + 1), TEXTS, "in one space"),
        (lambda width: 1 / 0, TEXTS, "raised ZeroDivisionError"),
        (np.ones, "a red circle", "list of strings"),
    ],
)
def test_bad_text_vectors_and_bad_texts(vector, texts, phrase, images):
    encoder = from_factory("mine", lambda: Captioned(lambda text: vector(width)), Cache(None), Options())
    width = encoder.embed(images).shape[1]
    with pytest.raises(ProbeError, match=phrase):
        encoder.embed_text(texts)
