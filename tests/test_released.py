"""What releases 0.1.0 and 0.2.0 offered. Add to these lists; never take from them."""

import inspect
from importlib import import_module

import pytest

import latent_probes
from latent_probes.options.given import RawOptions
from latent_probes.options.keywords import flags_from
from latent_probes.options.settings import settings_from
from latent_probes.runner.catalogue import Catalogue
from support.project import toy

IMPORTS = {
    "latent_probes": "Encoder Grid ProbeError Results Tokenizer evaluate load read_results __version__",
    "latent_probes.assertions": "TOLERANCE assert_distances assert_retrieves",
    "latent_probes.cli": "main",
    "latent_probes.probing.experiments": "Answer Clusters Study Substitution",
    "latent_probes.results.model": "Comparison Drift ProbeResult Results SearchResult",
    "latent_probes.session.recorder": "Recorder",
    "latent_probes.stimuli": "COLOURS LANDSCAPES SHAPES Dots Grid Landscape Sampler Shape samples strategies",
    "latent_probes.stimuli.samples": "background position shape colour_grid hue_grid counting_grid equal_area_grid "
    "lighting_grid spatial_grid cluster_episode",
    "latent_probes.stimuli.strategies": "shapes colours sizes positions pairs objects colour_grids counting_grids "
    "lighting_grids spatial_grids",
    "latent_probes.stimuli.study": "ANCHORS COLOUR COUNTING LIGHTING Analogy enlarged in_quadrants",
}
#: What 0.2.0's docs, examples and probes/ added to those.
LATER_IMPORTS = {
    "latent_probes": "Claim Probe",
    "latent_probes.assertions": "assert_published_answer assert_published_answer_and_score",
    "latent_probes.experiments": "Study",
    "latent_probes.measures": "CaptionChoice Confinement Invariance LocalSwap Margin Matching NearestNeighbour "
    "Transfer",
    "latent_probes.measures.confounding": "Robustness",
    "latent_probes.measures.retrieval": "ChangedRetrieval OldGallery Retrieval",
    "latent_probes.measures.zero_shot": "ZeroShot",
    "latent_probes.numerics": "grids",
    "latent_probes.numerics.distances": "Array euclidean unit",
    "latent_probes.numerics.grids": "analogies attribute_share predict retrievals",
    "latent_probes.probe": "FromFiles FromGallery OwnData built_in_probes",
    "latent_probes.probes.test_analogy": "COLOUR_ANALOGY",
    "latent_probes.runner.own_photos": "OwnPhotos",
    "latent_probes.settings": "Settings",
    "latent_probes.stimuli": "Captioned Episode TwoShapes lettering",
    "latent_probes.stimuli.galleries": "pair_gallery",
    "latent_probes.stimuli.landscapes": "SKIES",
    "latent_probes.stimuli.lettering": "write",
    "latent_probes.stimuli.pairs": "pair_grids",
    "latent_probes.stimuli.samples": "places_apart scatter",
    "latent_probes.stimuli.scenes": "BORDER OUTLINE RGB SIDE rgb",
    "latent_probes.stimuli.strategies": "Draw composite corners sampled_from",
    "latent_probes.stimuli.trials": "Episode Stimulus replayable",
}
METHODS = {
    "latent_probes:Encoder": "embed patches readouts describe embed_text depth layers",
    "latent_probes:Tokenizer": "tokenize tokens decode",
    "latent_probes:Results": "get label to_frame passed",
    "latent_probes:Probe": "draw sample",
    "latent_probes.stimuli:Sampler": "uniform integer choice pick",
    "latent_probes.runner.own_photos:OwnPhotos": "episodes episode_notes gallery labelled_gallery",
    "latent_probes.session.recorder:Recorder": "measure search transfer invariance score",
    "latent_probes.probing.experiments:Study": "analogy quadrant_distances heat clusters substitution coarse_swap",
}
OPTIONS = """model claims-as readout trust-remote-code trials seed search device dtype batch-size report cache
cache-limit cifar photos pairs photo-trials show-photos baseline require tolerance direction allow-undecided drift
layers max-trials changes by gallery prompt skip goal"""
MARKERS = "analogy hue counting lighting spatial heatmap clusters substitution photos pairs study search probe claim"
MARKERS += " binding rotation text texture word"
FIXTURES = "encoder probe study probe_device clip siglip dinov2 vit var latent_probes_session"
PROBES = """analogy.colour hue.transfer counting.transfer counting.equal_area lighting.transfer spatial.invariance
heatmap.confined clusters.by_class substitution.local binding.colour rotation.invariance texture.shape word.invariance
text.binding text.colour text.count text.position"""
CLAIMS = ["substitution.var", "substitution.trap"] + [
    f"{experiment}.{model}"
    for experiment in ("analogy", "clusters", "counting", "heatmap", "lighting", "spatial")
    for model in ("clip", "dinov2", "vit", "var")
]
OWN_DATA = """photos.by_class photos.retrieval photos.old_gallery photos.zero_shot photos.blur confounder.site
dim.retrieval dim.transfer dim.invariance"""
COMMANDS = {
    "compare": "-c --probe-require --probe-tolerance --probe-direction --probe-allow-undecided --probe-drift "
    "--probe-goal",
    "accept": "--only --replace --add",
    "rank": "results",
    "list": "",
    "run": "--probe-model",
    "report": "-o --output",
    "replay": "transfer invariance --probe-model --probe-readout --probe-dtype --probe-seed --probe-trust-remote-code "
    "--probe-device --probe-cache -c",
    "cache": "show clear --probe-cache --probe-cache-limit -c",
}


#: Forgets the package before each statement, since a circle of imports shows only to whoever enters it first.
EACH_AFRESH = """
import sys
for statement in sys.argv[1:]:
    for name in [name for name in sys.modules if name.startswith("latent_probes")]:
        del sys.modules[name]
    exec(statement)
"""


#: What has been documented since.
NEWEST_IMPORTS = {
    "latent_probes": "Source Twin fix",
    "latent_probes.measures": "Answers Figure GalleryMeasure Searcher",
    "latent_probes.training": "ProbeMonitor",
    "latent_probes.training.lightning": "ProbeCallback",
    "latent_probes.training.transformers": "ProbeCallback",
}


@pytest.mark.parametrize("imports", [IMPORTS, LATER_IMPORTS, NEWEST_IMPORTS], ids=["0.1.0", "0.2.0", "0.3.0"])
def test_imports(imports, project):
    statements = [f"from {module} import {', '.join(names.split())}" for module, names in imports.items()]
    project.python("-c", EACH_AFRESH, *statements).expect(0)


@pytest.mark.parametrize("where", METHODS)
def test_methods(where):
    module, _, name = where.partition(":")
    assert set(METHODS[where].split()) <= set(dir(getattr(import_module(module), name)))


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("evaluate", "model processor name probes baseline"),
        ("load", "spec readout device dtype batch_size cache trust_remote_code seed"),
        ("read_results", "path"),
        ("Probe", "id question trial measure search ability attribute draws_of keep_patches markers"),
        ("Claim", "id sentence gist published criterion known about"),
    ],
)
def test_arguments(function, arguments):
    assert set(arguments.split()) <= inspect.signature(getattr(latent_probes, function)).parameters.keys()


def test_flags_ini_keys_markers_and_fixtures(project):
    flags = [f"--probe-{name}" for name in OPTIONS.split()]
    keys = [f"probe_{name.replace('-', '_')} (" for name in OPTIONS.split()]
    shown = project.python("-m", "pytest", "--help").text
    assert [name for name in ["--probe-suite", *flags, *keys] if name not in shown] == []
    project.python("-m", "pytest", "--markers").expect(0, *(f"@pytest.mark.{name}" for name in MARKERS.split()))
    project.python("-m", "pytest", "--fixtures").expect(0, *(f" {name} " for name in FIXTURES.split()))


@pytest.mark.parametrize("command", COMMANDS)
def test_commands(command, project):
    project.cli(command, "--help").expect(0, *COMMANDS[command].split())


def test_probe_ids(project):
    project.cli("list").expect(0, *PROBES.split(), *CLAIMS)


def test_ids_of_probes_on_own_data_and_the_settings_that_they_read(tmp_path):
    options = {"photos": tmp_path, "changes": "blur", "by": "site", "pairs": {"dim": tmp_path}}
    settings = settings_from(RawOptions(flags_from(options), tmp_path))
    assert set(OWN_DATA.split()) <= Catalogue(settings).probes.keys()
    for name in ("by", "changes", "checkpoints", "gallery", "pairs", "photos", "prompt", "seed"):
        assert hasattr(settings, name)


def test_keywords_of_evaluate():
    others = {"model", "claims-as", "report", "cifar", "baseline"}
    assert flags_from({name.replace("-", "_"): None for name in set(OPTIONS.split()) - others}) == {}


RELEASED_STYLE = """
import pytest
from latent_probes.assertions import assert_retrieves
from latent_probes.stimuli import samples, strategies
from latent_probes.stimuli.study import COLOUR

@pytest.mark.probe("hue.transfer")
def test_by_id(encoder, probe):
    assert len(probe.measure(encoder).trials) >= 12

@pytest.mark.search
@pytest.mark.probe("analogy.colour")
def test_search(encoder, probe):
    assert probe.search(encoder).images

@pytest.mark.probe("mine.colour")
def test_own(encoder, probe):
    assert probe.transfer(encoder, samples.colour_grid, search=strategies.colour_grids()).verdict == "pass"

@pytest.mark.claim("analogy.var")
def test_claim(var, study):
    assert_retrieves(study.analogy(var, COLOUR), "blue square")
"""


def test_tests_written_for_it_run(project):
    project.write("test_old.py", RELEASED_STYLE)
    models = [toy("hue_and_shape", "model"), "--probe-model=var", "--probe-trials=12", "--probe-search=8"]
    project.python("-m", "pytest", *models, "-k", "model or test_claim").expect(0, "4 passed")
    assert [claim["status"] for claim in project.results()["claims"]] == ["confirmed"]


def test_a_verdict_that_such_a_test_asserts_still_fails_the_run(project):
    project.write("test_old.py", RELEASED_STYLE)
    project.python("-m", "pytest", toy("shape_only"), "-k", "test_own").expect(1, "1 failed")
