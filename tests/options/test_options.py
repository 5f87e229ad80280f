"""Every option, in every place and form that it can be given."""

import json
import sys
from pathlib import Path
from typing import get_args

import pytest

from latent_probes import ProbeError, evaluate, plugin
from latent_probes.cli.parser import attach_flag_values
from latent_probes.encoders.devices import DTYPES
from latent_probes.encoders.spec import READOUTS
from latent_probes.gate.policy import Direction
from latent_probes.options.declarations import OPTIONS, flag
from latent_probes.options.settings import settings_from
from latent_probes.options.values import RawOptions, flags_from
from latent_probes.session.start import raw_options
from support import toys
from support.project import ROOT

BASELINE = ROOT / "tests/formats/1-baseline.json"
HERE = Path("given")
#: name: (a value in its natural type, what the settings then hold, a value that is refused)
#: The settings hold it under the option's name, unless READ says where.
SAMPLES = {
    "model": (["a=pixels", "b=pixels"], ["a", "b"], ["no such"]),
    "claims_as": ("vit", "vit", "siglip"),
    "readout": ("mean", "mean", "max"),
    "trust_remote_code": (True, True, "maybe"),
    "layers": ([6, 3], [3, 6], [0]),
    "compress": ([128, "int8"], ["128", "int8"], ["int4"]),
    "trials": (3, 3, 1.5),
    "max_trials": (20, 20, 2),
    "seed": (5, 5, -1),
    "search": (0, 0, 10**6),
    "device": ("cpu", "cpu", None),
    "dtype": ("float16", "float16", "fp16"),
    "batch_size": (2, 2, 0),
    "report": ("given", HERE, None),
    "cache": ("given", HERE, None),
    "cache_limit": ("2MB", 2 * 10**6, 5),
    "cifar": ("given", HERE, None),
    "photos": ("given", HERE, "missing"),
    "column": (["label=class id", "path=a=b"], {"label": "class id", "path": "a=b"}, ["colour=x"]),
    "image_root": ("given", HERE, None),
    "classes": ("leaf", "leaf", "middle"),
    "changes": (["blur", "flip"], ["blur", "flip"], ["smudge"]),
    "curves": (["dark", "blur=0.01,0.02"], [("blur", 2), ("dark", 6)], ["flip"]),
    "curve_queries": (40, 40, 0),
    "by": (["site", "the scanner"], ["site", "the scanner"], None),
    "keep_label": (["None", -1], ["none", "-1"], ["cat"]),
    "copies": ("exact", "exact", "all"),
    "gallery": (50, 50, 1),
    "prompt": ("it is {}", "it is {}", "no place"),
    "pairs": (["dim=given"], {"dim": HERE}, ["nameless"]),
    "twins": (True, True, "maybe"),
    "cue_conflict": ("given", HERE, None),
    "skip": (["photos.by_class"], ["photos.by_class"], None),
    "photo_trials": (7, 7, "many"),
    "show_photos": (True, True, "maybe"),
    "baseline": (str(BASELINE), BASELINE, "missing.json"),
    "save_baseline": ("new.json", Path("new.json"), "given"),
    "against": ("one", "one", "nobody"),
    "require": (["a.b", "c.d=0.5"], {"a.b": None, "c.d": 0.5}, ["a.b=2"]),
    "tolerance": ([0.1, "a.b=0.2", "a.b:map=0.3"], {"": 0.1, "a.b": 0.2, "a.b:map": 0.3}, ["wide"]),
    "direction": (["a.b=lower"], {"a.b": "lower"}, ["up"]),
    "allow_undecided": (True, True, "maybe"),
    "drift": (0.5, 0.5, 2),
    "goal": ("a.b", "a.b", None),
}
READ = {
    "model": lambda s: [column.name for column in s.columns],
    "cache": lambda s: s.cache.folder,
    "cache_limit": lambda s: s.cache.limit,
    "changes": lambda s: [change.name for change in s.changes],
    "curves": lambda s: [(ladder.name, len(ladder.levels)) for ladder in s.curves],
    "baseline": lambda s: s.baseline_file,
    "require": lambda s: s.policy.required,
    "tolerance": lambda s: s.policy.tolerances,
    "direction": lambda s: s.policy.directions,
    "drift": lambda s: s.policy.lowest_cosine,
}
#: The flags that an option makes no sense without.
NEEDS = {
    "claims_as": {"model": ["pixels"]},
    "changes": {"photos": "given"},
    "curves": {"photos": "given"},
    "curve_queries": {"photos": "given", "curves": ["blur"]},
    "column": {"photos": "given"},
    "image_root": {"photos": "given"},
    "classes": {"photos": "given"},
    "by": {"photos": "given"},
    "twins": {"photos": "given"},
    "prompt": {"photos": "given"},
    "against": {"model": ["one=pixels", "two=pixels"]},
    "drift": {"baseline": str(BASELINE), "model": ["thumbnails=pixels"]},
    "baseline": {"model": ["thumbnails=pixels"]},
    "goal": {"model": ["steps/*"]},
}


def held(settings, name):
    if name in READ:
        return READ[name](settings)
    return getattr(settings if name in type(settings).model_fields else settings.policy, name)


def texts(name, value):
    words = [str(one) for one in (value if isinstance(value, list) else [value])]
    return [",".join(words)] if OPTIONS[name].many == "commas" else words


def as_flags(name, value, apart=False):
    if OPTIONS[name].is_switch:
        return [flag(name)]
    return [word for text in texts(name, value) for word in ([flag(name), text] if apart else [f"{flag(name)}={text}"])]


def in_file(file, table, spell):
    def place(name, value):
        Path(file).write_text(f"[{table}]\nprobe_{name} = {spell(name, value)}\n")
        return []

    return place


def lines(name, value):
    return "\n    ".join(texts(name, value))


SPELLINGS = {
    "its own type": lambda name, value: json.dumps(value),
    "one string": lambda name, value: json.dumps(lines(name, value)),
    "strings": lambda name, value: json.dumps([*map(str, value)] if isinstance(value, list) else str(value)),
}
TABLES = [("pyproject.toml", "tool.pytest.ini_options"), ("pyproject.toml", "tool.pytest"), ("pytest.toml", "pytest")]
NEWER = {f"{file} [{t}], {how}": in_file(file, t, spell) for file, t in TABLES[1:] for how, spell in SPELLINGS.items()}
#: Each gives the arguments for pytest, having written any file.
PLACES = {
    "flag": as_flags,
    "flag apart": lambda name, value: as_flags(name, value, apart=True),
    "flag apart, to the command": lambda name, value: attach_flag_values(as_flags(name, value, apart=True)),
    "-o": lambda name, value: ["-o", f"probe_{name}={lines(name, value)}"],
    "pytest.ini": in_file("pytest.ini", "pytest", lines),
    "tox.ini": in_file("tox.ini", "pytest", lines),
    "setup.cfg": in_file("setup.cfg", "tool:pytest", lines),
    **{f"ini_options, {how}": in_file(*TABLES[0], spell) for how, spell in SPELLINGS.items()},
    **(NEWER if pytest.version_tuple >= (9,) else {}),
}


#: One place for each way in which a value arrives: from argparse, as an ini file's text, and as a TOML value.
MAIN_PLACES = ["flag", "pytest.ini", [place for place in PLACES if place.endswith("own type")][-1]]
in_every_place = pytest.mark.parametrize(
    "places",
    [
        pytest.param(MAIN_PLACES, id="main"),
        pytest.param([place for place in PLACES if place not in MAIN_PLACES], id="rest", marks=pytest.mark.integration),
    ],
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LATENT_PROBES_CIFAR", raising=False)
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    (tmp_path / "given").mkdir(), (tmp_path / "steps").mkdir()
    for step in "12":
        (tmp_path / f"steps/{step}/config.json").parent.mkdir()
        (tmp_path / f"steps/{step}/config.json").write_text("{}")


def through_pytest(arguments):
    """pytest's own reading of them, with only the plugins that it cannot do without."""
    config = pytest.Config(pytest.PytestPluginManager())
    try:
        for name in ("main", "helpconfig"):
            config.pluginmanager.import_plugin(name)
        config.pluginmanager.register(plugin)
        config.parse(["--noconftest", *arguments])
        return settings_from(raw_options(config))
    finally:
        config._ensure_unconfigure()


def placed(place, name, value):
    needs = [word for other, given in NEEDS.get(name, {}).items() for word in as_flags(other, given)]
    try:
        return through_pytest([*PLACES[place](name, value), *needs])
    finally:
        for file in Path().glob("*.*"):
            file.unlink()


def through_evaluate(**keywords):
    needs = NEEDS.get(next(iter(keywords), None), {})
    return settings_from(RawOptions(flags_from(keywords) | needs, Path.cwd()))


def expected(name):
    value = SAMPLES[name][1]
    if isinstance(value, dict):
        return {key: Path.cwd() / one if one is HERE else one for key, one in value.items()}
    return Path.cwd() / value if isinstance(value, Path) else value


@pytest.mark.parametrize("name", OPTIONS)
@in_every_place
def test_an_option_means_the_same_in_every_place(name, places):
    """A new option fails here until it has a row in SAMPLES."""
    assert held(through_evaluate(), name) != expected(name)
    for place in places:
        assert held(placed(place, name, SAMPLES[name][0]), name) == expected(name), place
    if OPTIONS[name].keyword:
        assert held(through_evaluate(**{name: SAMPLES[name][0]}), name) == expected(name)
    else:
        with pytest.raises(ProbeError, match="has no option"):
            through_evaluate(**{name: SAMPLES[name][0]})


@pytest.mark.parametrize("name", [name for name, sample in SAMPLES.items() if sample[2] is not None])
@in_every_place
def test_a_bad_value_is_refused_in_every_place(name, places):
    for place in places:
        if not (OPTIONS[name].is_switch and place.startswith("flag")):
            with pytest.raises(ProbeError):
                placed(place, name, SAMPLES[name][2])
    with pytest.raises(ProbeError):
        through_evaluate(**{name: SAMPLES[name][2]})


@pytest.mark.parametrize("name", [name for name, option in OPTIONS.items() if not option.is_switch])
def test_an_empty_flag_is_refused(name):
    with pytest.raises(ProbeError, match="was given an empty value"):
        placed("flag", name, "")


@pytest.mark.parametrize("name", [name for name, option in OPTIONS.items() if option.is_switch])
@in_every_place
def test_a_switch_can_be_off(name, places):
    assert not any(held(placed(place, name, False), name) for place in places if not place.startswith("flag"))


@pytest.mark.filterwarnings("ignore::pytest.PytestDeprecationWarning")
@pytest.mark.parametrize("place", [place for place in PLACES if place.endswith("own type")])
def test_in_toml_one_value_is_a_list_of_one_and_a_list_is_no_single_value(place):
    assert placed(place, "layers", 3).layers == [3] and placed(place, "layers", "all").layers == []
    assert placed(place, "tolerance", 0.1).policy.tolerances == {"": 0.1}
    assert placed(place, "trials", "auto").auto
    for name, value in [("trials", [3]), ("baseline", ["a", "b"]), ("layers", [[1]]), ("layers", ["all", 1])]:
        with pytest.raises(ProbeError, match=name):
            placed(place, name, value)


@pytest.mark.skipif(pytest.version_tuple >= (9,), reason="this pytest reads them")
@pytest.mark.parametrize("place", NEWER)
def test_a_table_that_an_older_pytest_passes_over_is_refused(place):
    with pytest.raises(ProbeError, match="Upgrade to pytest 9"):
        through_pytest(NEWER[place]("seed", 3))


def test_flags_replace_or_add_and_paths_start_where_they_are_written(tmp_path, monkeypatch):
    ini = "[pytest]\nprobe_model = a=pixels\nprobe_seed = 1\nprobe_report = out\nprobe_require =\n a.b\n c.d\n"
    Path("pytest.ini").write_text(ini)
    monkeypatch.chdir("given")
    monkeypatch.setenv("LATENT_PROBES_CIFAR", "cifar")
    settings = through_pytest(["--probe-model=b=pixels", "--probe-seed=0", "--probe-require=c.d=0.5"])
    assert (held(settings, "model"), settings.seed, settings.policy.insisted) == (["b"], 0, ["c.d"])
    assert settings.policy.required == {"a.b": None, "c.d": 0.5}
    assert (settings.report, settings.cifar) == (tmp_path / "out", tmp_path / "given/cifar")


@pytest.mark.parametrize(("name", "choices"), [("readout", READOUTS), ("dtype", DTYPES), ("direction", Direction)])
def test_the_declared_choices_are_the_codes(name, choices):
    with pytest.raises(ValueError, match=f"takes {', '.join(get_args(choices) or choices)}, not"):
        OPTIONS[name].check("?")


def test_the_reference_page_is_current(project):
    page = project.write("options.md", (ROOT / "docs/reference/options.md").read_text())
    project.python(ROOT / "docs/write_options.py", page).expect(0)
    assert page.read_text() == (ROOT / "docs/reference/options.md").read_text(), "Run: python docs/write_options.py"
    assert all(f"| `{flag(name)}" in page.read_text() for name in OPTIONS)


@pytest.mark.parametrize(
    "options",
    [
        {"name": 3},
        {"probes": 3},
        {"probes": [None]},
        {"baseline": {"results": []}},
        {"processor": "resize"},
        {"trials": 1.5},
        {"trials": [12]},
        {"seed": True},
        {"device": 0},
        {"dtype": float},
        {"photos": 3},
        {"require": [None]},
        {"tolerance": {"hue.transfer": []}},
        {"allow_undecided": "no"},
        {"direction": {"hue.transfr": "steady"}},
    ],
    ids=str,
)
def test_a_wrong_value_given_to_evaluate_is_a_probe_error(options):
    with pytest.raises(ProbeError):
        evaluate(toys.shape_only(), **{"probes": ["hue.transfer"]} | options)
