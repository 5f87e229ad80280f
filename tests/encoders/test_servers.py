"""A server as the model: a local one that reorders, stalls, limits the rate and drops replies."""

import json
import shutil
import ssl
import subprocess

import numpy as np
import pytest
from PIL import Image

from latent_probes import ProbeError, evaluate, load
from latent_probes.encoders.backends import remote
from latent_probes.encoders.redaction import public_spec
from latent_probes.encoders.server_tokens import token_variable
from latent_probes.errors import EncoderError
from support import photos, plain_search, toys
from support.project import QUICK
from support.serving import Server

IMAGES = [Image.fromarray(np.random.default_rng(seed).integers(0, 256, (8, 12, 3), "u1")) for seed in range(70)]
VECTORS = plain_search.unit(toys.thumbnails()(IMAGES))
TOKEN, SECRET = "LATENT_PROBES_SERVER_TOKEN", "sesame-0123"
FEW = {"probes": ["analogy.colour"], "trials": 8, "search": 0}


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv(TOKEN, raising=False)
    monkeypatch.setattr(remote, "RETRIES", remote.RETRIES.new(backoff_factor=0))
    with Server(toys.thumbnails()) as running:
        yield running


def test_replies_are_ordered_by_index_and_a_request_has_32_images_at_most(server):
    np.testing.assert_allclose(load(server.spec, batch_size=64).embed(IMAGES), VECTORS, atol=1e-6)
    assert server.sizes[-3:] == [32, 32, 6]


@pytest.mark.parametrize(
    "trouble", [pytest.param("stall", marks=pytest.mark.integration), "hang up", "cut short", 429, 503]
)
def test_passing_trouble_is_tried_again(trouble, server, monkeypatch):
    if trouble == "stall":
        monkeypatch.setenv(remote.TIMEOUT, "1")
    server.troubles = [trouble]
    np.testing.assert_allclose(load(server.spec).embed(IMAGES[:3]), VECTORS[:3], atol=1e-6)
    assert server.sizes[:2] == [4, 4]


def changed(**fields):
    return lambda rows: [rows[0] | fields, *rows[1:]]


@pytest.mark.parametrize(
    ("trouble", "phrase"),
    [
        ("hang up", "gave no reply"),
        ("redirect", "answered 307"),
        (429, "less busy"),
        (413, "Lower --probe-batch-size"),
        (500, "answered 500"),
        (b"<html>", "no list of embeddings"),
        (lambda rows: rows[1:], "one vector for each of 3"),
        (changed(index=0), "one vector for each of 3"),
        (changed(embedding=None), "no list of embeddings"),
        (changed(embedding=[[1.0], [2.0]]), "one vector for an image"),
        (changed(embedding=[1.0]), "different lengths"),
        (changed(embedding=[float("nan")] * 48), "non-finite"),
        (changed(embedding=[0] * 48), "zero vector"),
    ],
)
def test_a_failed_request_is_an_error_and_never_a_vector(trouble, phrase, server):
    (encoder := load(server.spec)).describe()
    server.usually = trouble
    with pytest.raises(EncoderError, match=phrase):
        encoder.embed(IMAGES[:3])


@pytest.mark.integration
def test_a_server_that_stalls_for_good_is_given_up_once(server, monkeypatch):
    monkeypatch.setenv(remote.TIMEOUT, "0.1")
    server.usually = "stall"
    encoder = load(server.spec)
    for _ in range(2):
        with pytest.raises(EncoderError, match=remote.TIMEOUT):
            encoder.embed(IMAGES[:1])
    assert len(server.sizes) <= 5


def test_a_server_that_fails_in_the_middle_of_a_run_fails_it(server, project):
    server.troubles, server.usually = [None, None], 400
    project.run(*QUICK, f"--probe-model={server.spec}").expect(1, "answered 400")
    assert not project.results()["results"]


def test_it_is_gated_on_what_it_serves_today(server, tmp_path):
    photos.classes(tmp_path / "photos")
    options = {"photos": tmp_path / "photos", "probes": ["photos.retrieval"]}
    baseline = evaluate(toys.thumbnails(), **options)
    assert evaluate(server.spec, baseline=baseline, **options).passed
    server.embed = toys.thumbnails_in_bgr()
    results = evaluate(server.spec, baseline=baseline, **options)
    assert not results.passed and results.parity[0].cause == "channel-order"
    server.embed = toys.noise().embed
    assert evaluate(server.spec, baseline=baseline, **options).comparison[0].change == "regressed"


def own_variable(server):
    return f"{TOKEN}_127_0_0_1_{server.server_port}"


def test_one_token_for_two_servers_is_refused_before_any_request(server, monkeypatch):
    monkeypatch.setenv(TOKEN, SECRET)
    with Server(server.embed) as other:
        models = {"old": server.spec, "new": other.spec}
        with pytest.raises(ProbeError, match=own_variable(other)):
            evaluate(models, **FEW)
        assert not server.sizes and not other.sizes
        server.token, other.token = SECRET, "another"
        monkeypatch.setenv(own_variable(other), "another")
        assert evaluate(models, **FEW).passed


def test_two_models_of_one_server_share_its_token(server, monkeypatch):
    monkeypatch.setenv(TOKEN, SECRET)
    server.token = SECRET
    assert evaluate({"old": server.spec, "new": f"{server.url}#next"}, **FEW).passed


def test_a_servers_own_token_goes_to_no_other(monkeypatch):
    monkeypatch.setenv(own := f"{TOKEN}_GPU__1_LAN_7997", SECRET)
    assert token_variable("http://GPU-1.lan:7997/embeddings") == own
    assert {token_variable(f"http://{host}/embeddings") for host in ("gpu.1.lan:7997", "gpu-1.lan:7998")} == {TOKEN}


def test_the_token_reaches_the_server_and_no_report_log_or_cache(server, project):
    """One server takes it. The others repeat it in their refusals."""
    project.env[TOKEN], server.token = SECRET, SECRET
    with Server(server.embed) as other, Server(server.embed) as rude:
        other.token, rude.usually = "another", 400
        project.env |= {own_variable(other): SECRET, own_variable(rude): SECRET}
        models = [f"--probe-model={one.spec}" for one in (server, other, rude)]
        loud = ["--showlocals", "--tb=long", "--log-level=DEBUG", "-rA"]
        outcome = project.run(*QUICK, "--probe-trials=2", *models, *loud).expect(1, f"Set {TOKEN}", "answered 400")
    assert [row["encoder"] for row in project.results()["results"]] == [f"toy@127.0.0.1:{server.server_port}"]
    written = b"".join(file.read_bytes() for file in project.path.rglob("*") if file.is_file())
    assert SECRET not in outcome.output and SECRET.encode() not in written


@pytest.mark.parametrize(
    ("spec", "public"),
    [
        ("https://host/api/v1/embeddings#org/name", None),
        ("https://host:1/v1/a+b=/sesame/embed?k=1#m", "https://host:1/v1/***/***/embed?k=***#m"),
        ("http://host/keys(a='b')/#m", "http://host/***/#m"),
        ("//nfs/models/vit", None),
    ],
)
def test_only_the_usual_words_of_a_path_are_shown(spec, public):
    assert public_spec(spec) == public_spec(public_spec(spec)) == (public or spec)


def test_a_key_in_the_path_reaches_no_file_or_the_terminal(server, project):
    with Server(server.embed) as echoing:
        echoing.model, echoing.troubles = f"route of {SECRET}", ["hang up"]
        models = [f"--probe-model={one.spec.replace('/embed', f'/{SECRET}/embed')}" for one in (server, echoing)]
        more = ["--probe-save-baseline=base.json", "--junitxml=junit.xml", "-o", "junit_logging=all", "-rA"]
        outcome = project.run(*QUICK, *models, *more).expect(0)
    assert list(project.results()["encoders"]) == [f"toy@127.0.0.1:{one.server_port}" for one in (server, echoing)]
    written = b"".join(file.read_bytes() for file in project.path.rglob("*") if file.is_file())
    assert SECRET not in outcome.output and SECRET.encode() not in written


@pytest.mark.parametrize(("query", "stored_query"), [("", ""), ("?v=2", "?v=2"), ("?v=2", "?v=***")])
def test_a_baseline_that_names_servers_by_their_paths_still_gates(query, stored_query, server, project):
    def spec(path, query):
        return f"{server.url.replace('/embed', f'/{path}/embed')}{query}#toy"

    def models(*paths):
        return [f"--probe-model={spec(path, query)}" for path in paths]

    toys_by_path = {"blue-key": toys.thumbnails(), "green-key": toys.thumbnails_in_bgr()}
    evaluate(toys_by_path, save_baseline=(file := project.path / "old.json"), **FEW)
    stored = json.loads(file.read_text())
    for path, info in stored["encoders"].items():
        info["spec"] = path
    text = json.dumps(stored)
    for path in toys_by_path:
        text = text.replace(f'"{path}"', f'"{spec(path, stored_query)}"')
    file.write_text(text)
    project.run(*QUICK, "--probe-baseline=old.json", *models("blue-key", "green-key")).expect(1)
    assert [row["cause"] for row in project.results()["parity"]] == [None, "channel-order"]
    assert "blue-key" not in project.report_text()


def test_an_address_with_a_password_is_refused_and_not_repeated(server):
    with pytest.raises(ProbeError, match=TOKEN) as error:
        evaluate(server.spec.replace("//", f"//me:{SECRET}@"))
    assert SECRET not in str(error.value) and not server.sizes


def test_a_server_that_embeds_the_data_uri_as_text_is_refused(server):
    server.reads_text = True
    with pytest.raises(EncoderError, match="as text"):
        load(server.spec).embed(IMAGES[:1])
    assert server.sizes == [4]


def test_a_noisy_image_server_is_not_taken_for_one_of_texts(server):
    rng = np.random.default_rng(0)
    server.embed = lambda images: plain_search.unit(toys.thumbnails()(images)) + rng.normal(0, 0.03, (len(images), 48))
    assert load(server.spec).embed(IMAGES[:2]).shape == (2, 48)


def test_a_change_of_model_is_an_error_that_names_both(server):
    (encoder := load(server.spec)).embed(IMAGES[:2])
    server.model = None
    encoder.embed(IMAGES[2:4])
    server.model = "toy-next"
    with pytest.raises(EncoderError, match="from toy to toy-next"):
        encoder.embed(IMAGES[4:6])


@pytest.mark.parametrize(("room", "sizes"), [(3.5, [3, 3, 1]), (0.5, [1] * 7)])
def test_a_request_is_limited_in_bytes(room, sizes, server, monkeypatch):
    (encoder := load(server.spec)).describe()
    monkeypatch.setattr(remote, "MAX_BYTES", room * len(remote._data_uri(IMAGES[0])))
    server.sizes.clear()
    np.testing.assert_allclose(encoder.embed(IMAGES[:7]), VECTORS[:7], atol=1e-6)
    assert server.sizes == sizes


def test_a_large_image_is_sent_in_blocks_that_each_have_the_timeout(server, monkeypatch):
    sent, connection = [], remote.urllib3.connection.HTTPConnection
    send = connection.send
    monkeypatch.setattr(connection, "send", lambda self, data: sent.append(len(data)) or send(self, data))
    load(server.spec).embed([Image.fromarray(np.random.default_rng(0).integers(0, 256, (600, 600, 3), "u1"))])
    assert sum(sent) > 10**6 and max(sent) < 10**5


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_an_untrusted_certificate_is_named_at_once_and_the_remedy_works(tmp_path, monkeypatch):
    pem, key = tmp_path / "own.pem", tmp_path / "own.key"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=own -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", pem, "-keyout", key], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem, key)
    monkeypatch.setattr(remote.urllib3.Retry, "sleep", lambda *_: pytest.fail("it was tried again"))
    with Server(toys.thumbnails(), tls) as server:
        with pytest.raises(EncoderError, match=r"not trusted.*SSL_CERT_FILE"):
            load(server.spec).embed(IMAGES[:1])
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        np.testing.assert_allclose(load(server.spec).embed(IMAGES[:1]), VECTORS[:1], atol=1e-6)


def test_another_model_than_the_one_asked_for_is_noted(server):
    assert load(f"{server.url}?version=2#org/other").describe().notes == ["The server answered with its model toy."]
