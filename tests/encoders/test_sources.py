"""The registry of sources, sources from other packages, and a factory's arguments."""

import sys
import zipfile

import numpy as np
import pytest

from latent_probes import ProbeError, Source, load
from latent_probes.encoders import registry
from latent_probes.encoders.grammar import parse
from latent_probes.options.columns import columns_from
from support.project import changes
from support.running import run_here

ABOUT = {
    "METADATA": "Metadata-Version: 2.1\nName: thumbs\nVersion: 1\n",
    "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "RECORD": "",
    "entry_points.txt": "[latent_probes.sources]\nthumbs = thumbs:THUMBS\nunfinished = absent_module:SOURCE\n",
}
THUMBS = """
import numpy as np
from latent_probes import Source


def open_thumbs(spec, opening):
    def embed(images):
        small = [image.convert(spec.target).resize((8, 8)) for image in images]
        return np.array([np.asarray(image).ravel() - 127.5 for image in small])

    return opening.encoder(spec, lambda: embed)


THUMBS = Source("thumbs", open_thumbs, "thumbs:MODE")
"""
FACTORY = """
import numpy as np


class Thumbs:
    fingerprint = "1"

    def __init__(self, size=4, name=None):
        self.size = size

    def __call__(self, images):
        return np.array([np.asarray(image.resize((self.size, self.size))).ravel() - 127.5 for image in images])
"""


def forget():
    registry._entry_points.cache_clear()
    registry._load_entry_point.cache_clear()


@pytest.fixture(autouse=True)
def fresh_registry():
    forget()
    yield
    forget()


@pytest.mark.integration
def test_an_installed_package_adds_a_source_that_gates_a_model(project, monkeypatch):
    with zipfile.ZipFile(wheel := project.path / "thumbs-1-py3-none-any.whl", "w") as package:
        package.writestr("thumbs.py", THUMBS)
        for name, text in ABOUT.items():
            package.writestr(f"thumbs-1.dist-info/{name}", text)
    project.python("-m", "pip", "install", "--no-index", "--disable-pip-version-check", "-t", "site", wheel).expect(0)
    monkeypatch.syspath_prepend(project.path / "site")
    chosen = ["-m", "hue", "--probe-trials=12", "--probe-search=0"]
    run_here(project, *chosen, "--probe-model=thumbs:RGB").expect(0)
    project.cli("accept", "probe-report/results.json", "base.json").expect(0)

    models = ["thumbs:RGB=thumbs:L", "unfinished:x", "pixels"]
    outcome = run_here(project, *chosen, *(f"--probe-model={model}" for model in models), "--probe-baseline=base.json")
    outcome.expect(1, "The source 'unfinished' (absent_module:SOURCE) is broken", "Fix or uninstall thumbs")
    assert changes(project.results())["hue.transfer", "thumbs:RGB"] == "regressed"
    assert project.results()["encoders"]["pixels"]["status"] == "ok"


@pytest.fixture
def add(tmp_path, monkeypatch):
    """Adds a source to this process, as an installed package does."""

    def add(name, value):
        (folder := tmp_path / f"{name}-1.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (folder / "entry_points.txt").write_text(f"[latent_probes.sources]\n{name} = added:{name}\n")
        setattr(sys.modules["added"], name, value)
        monkeypatch.syspath_prepend(tmp_path)
        forget()

    monkeypatch.setitem(sys.modules, "added", type(sys)("added"))
    monkeypatch.chdir(tmp_path)
    return add


def fail(*_):
    raise KeyError("oops")


def test_messages_read_the_registry(add):
    add("mine", Source("mine", fail, "mine:THING", takes=["arguments"]))
    for spec, phrase in [
        ("mien:x", "Did you mean 'mine:x'.* timm:NAME.* mine:THING"),
        ("pixels(a=1)", "takes no arguments.* mine:THING"),
        ("random:mine:x", "takes no random:"),
        ("mine:org/x@main", "takes no @REVISION"),
    ]:
        with pytest.raises(ProbeError, match=phrase):
            load(spec)


@pytest.mark.parametrize(
    ("value", "phrase"),
    [
        (fail, "is broken: TypeError: it is a function"),
        (Source("mine", fail, "mine:X", claims_path=fail), "'mine' could not open mine:x .KeyError"),
        (Source("mine", lambda *_: 3, "mine:X"), "gave a int, not an Encoder"),
        (Source("mine", fail, "mine:X", locate=fail), "'mine' cannot read 'x' .KeyError"),
    ],
)
def test_a_broken_source_is_named_and_spoils_no_other(add, value, phrase, tmp_path):
    add("mine", value)
    with pytest.raises(ProbeError, match=phrase):
        load("mine:x")
    assert load("pixels").spec == "pixels" and parse(".", tmp_path).kind == "hf"


def test_a_built_in_name_cannot_be_taken(add):
    add("pixels", Source("pixels", fail, "pixels", alone=True))
    assert load("pixels").fingerprint == "pixels-1"


def test_a_source_can_claim_files_folders_and_urls(add, tmp_path):
    def is_mine(path):
        return path.suffix == ".mine" or (path / "model.mine").exists()

    add("mine", Source("mine", fail, "FILE.mine", scheme=False, claims_path=is_mine, claims_overlay=is_mine))
    add("grpc", Source("grpc", fail, "grpc://HOST#MODEL", column_name=lambda url: url.partition("#")[2]))
    (tmp_path / "m").mkdir()
    (tmp_path / "m/model.mine").touch()
    texts = ["m", "m/model.mine", "org/name@v1+m/model.mine", "grpc://127.0.0.1:9/embeddings?a=b#org/name"]
    columns = columns_from(texts, tmp_path)
    assert [column.name for column in columns] == ["m", "model.mine", "name@v1+model.mine", "org/name"]
    specs = [parse(column.spec, tmp_path) for column in columns]
    assert [spec.kind for spec in specs] == ["mine", "mine", "mine", "grpc"]
    assert (specs[2].base.target, specs[2].base.revision) == ("org/name", "v1")


def test_a_factorys_arguments_reach_it_and_are_in_the_key(tmp_path, images):
    (file := tmp_path / "mine.py").write_text(FACTORY)
    encoders = [load(f"py:{file}:Thumbs{given}") for given in ("", "(size=8, name=x)", "(size=2)", "(size=2)")]
    assert [encoder.embed(images).shape[1] for encoder in encoders] == [48, 192, 12, 12]
    assert len({encoder.fingerprint for encoder in encoders}) == 3 and encoders[3].forward_passes == 0
    assert np.array_equal(encoders[2].embed(images), encoders[3].embed(images))
    for given in ("(side=8)", "(8)"):
        with pytest.raises(ProbeError, match="give any arguments by name"):
            load(f"py:{file}:Thumbs{given}")


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("(size=8, name=x)", "(size=8, name=***)"),
        ("(url='a:b/c#d', glob='*.pt', rate=1e+3)", "(url=***, glob=***, rate=1e+3)"),
    ],
)
def test_a_factorys_numbers_are_in_its_columns_name(given, shown, tmp_path):
    columns = columns_from([f"py:mine:make{given}", f"other=py:mine:make{given}", "py:mine:make"], tmp_path)
    assert [column.name for column in columns] == [f"make{shown}", "other", "make"]
    assert columns[0].spec == columns[1].spec == f"py:mine:make{given}"
