"""What the user docs of a release have shown. A program that follows them must keep working, so only add to this."""

import inspect
import sys
from importlib import import_module

import pytest

import latent_probes
from latent_probes.options.declarations import OPTIONS
from latent_probes.probe import built_in_claims, built_in_probes
from support import photos, searchers, toys
from support.project import toy, verdicts

IMPORTS = {
    "latent_probes": "Claim Encoder Grid Probe ProbeError Results Source Tokenizer Twin __version__ evaluate fix load "
    "read_results",
    "latent_probes.measures": "Answers CaptionChoice Figure GalleryMeasure Invariance Margin Matching "
    "NearestNeighbour Searcher Transfer",
    "latent_probes.numerics.whitening": "Lesson",
    "latent_probes.probe": "FromGallery",
    "latent_probes.session.recorder": "Recorder",
    "latent_probes.stimuli": "SHAPES Captioned Dots Episode Landscape Sampler Shape TwoShapes samples strategies",
    "latent_probes.stimuli.samples": "shape",
    "latent_probes.stimuli.strategies": "colours objects pairs positions shapes sizes",
    "latent_probes.training": "ProbeMonitor",
}
CALLBACKS = ["latent_probes.training.lightning", "latent_probes.training.transformers"]
METHODS = {
    "latent_probes:Encoder": "embed patches readouts embed_text depth layers",
    "latent_probes:Tokenizer": "tokenize tokens",
    "latent_probes:Results": "get to_frame metrics save passed",
    "latent_probes:Probe": "draw sample",
    "latent_probes.measures:Searcher": "places vectors",
    "latent_probes.measures:GalleryMeasure": "answer gallery_lesson lesson",
    "latent_probes.stimuli:Sampler": "uniform integer choice pick",
    "latent_probes.session.recorder:Recorder": "measure search transfer invariance score",
    "latent_probes.training:ProbeMonitor": "start measure",
}
ARGUMENTS = {
    "evaluate": "model processor name probes baseline",
    "fix": "model processor probes also output",
    "load": "spec readout device dtype batch_size cache trust_remote_code seed",
    "read_results": "path",
    "Probe": "id question trial measure search ability attribute markers twin",
    "Twin": "question trial ability",
    "Claim": "id sentence gist published criterion known about",
}
FLAGS = """model claims-as readout trust-remote-code layers compress trials max-trials seed search device dtype
batch-size report cache cache-limit cifar photos column image-root classes changes by gallery prompt twins cue-conflict
pairs skip photo-trials show-photos baseline against require tolerance direction allow-undecided drift goal"""
MARKERS = """analogy binding clusters counting heatmap hue lighting rotation spatial substitution text texture word
photos pairs twins study search probe claim"""
FIXTURES = "encoder probe probe_device clip siglip dinov2 vit var"
PROBES = """analogy.colour hue.transfer counting.transfer counting.equal_area lighting.transfer spatial.invariance
heatmap.confined clusters.by_class substitution.local binding.colour rotation.invariance texture.shape word.invariance
text.binding text.colour text.count text.position"""
CLAIMS = ["substitution.var", "substitution.trap"] + [
    f"{experiment}.{model}"
    for experiment in ("analogy", "clusters", "counting", "heatmap", "lighting", "spatial")
    for model in ("clip", "dinov2", "vit", "var")
]
ON_OWN_DATA = """photos.by_class photos.retrieval photos.old_gallery photos.zero_shot photos.blur confounder.site
analogy.colour_on_photos dim.retrieval dim.transfer dim.invariance"""
#: Each command, with what its usage must show.
COMMANDS = {
    "accept": "--only --replace --add",
    "cache": "clear --probe-cache -c",
    "compare": "-c --probe-require --probe-tolerance --probe-direction --probe-allow-undecided --probe-drift "
    "--probe-goal",
    "fix": "--probe-model -o",
    "photos": "--probe-column",
    "replay": "--probe-model -c",
    "report": "-o",
    "run": "--probe-model",
}

#: Forgets the package before each statement, since an import circle shows only to whoever enters it first.
EACH_AFRESH = """
import sys
for statement in sys.argv[1:]:
    for name in [name for name in sys.modules if name.startswith("latent_probes")]:
        del sys.modules[name]
    exec(statement)
"""


def test_imports(project):
    statements = [f"from {module} import {', '.join(names.split())}" for module, names in IMPORTS.items()]
    project.call(sys.executable, "-c", EACH_AFRESH, *statements).expect(0)


@pytest.mark.integration
@pytest.mark.parametrize("module", CALLBACKS)
def test_callbacks(module):
    assert inspect.isclass(import_module(module).ProbeCallback)


@pytest.mark.parametrize("where", METHODS)
def test_methods(where):
    module, _, name = where.partition(":")
    assert set(METHODS[where].split()) <= set(dir(getattr(import_module(module), name)))


@pytest.mark.parametrize("function", ARGUMENTS)
def test_arguments(function):
    assert set(ARGUMENTS[function].split()) <= inspect.signature(getattr(latent_probes, function)).parameters.keys()


def test_options():
    """tests/options tries each of them as a flag, an ini key and a keyword."""
    assert set(FLAGS.replace("-", "_").split()) <= OPTIONS.keys()


def test_markers_and_fixtures(project):
    markers = project.pytest("--markers").expect(0).output
    declared = {line.partition(":")[0].partition("(")[0] for line in markers.splitlines()}
    assert {f"@pytest.mark.{name}" for name in MARKERS.split()} <= declared
    fixtures = project.pytest("--fixtures").expect(0).output
    assert set(FIXTURES.split()) <= {line.partition(" ")[0] for line in fixtures.splitlines()}


@pytest.mark.parametrize("command", COMMANDS)
def test_commands(command, project):
    words = project.cli(command, "--help").expect(0).text.translate(str.maketrans("[]{},|", 6 * " ")).split()
    assert set(COMMANDS[command].split()) <= set(words)


def test_rank_takes_several_results(project):
    for name in ("shape_only", "colour_and_shape"):
        latent_probes.evaluate(getattr(toys, name)(), name=name, probes=["analogy.colour"], search=0).save(
            project.path / name
        )
    project.cli("rank", "shape_only/results.json", "colour_and_shape/results.json").expect(0, "colour_and_shape")


def test_ids_of_probes_and_claims(project):
    assert set(PROBES.split()) <= built_in_probes().keys() and set(CLAIMS) <= built_in_claims().keys()
    project.cli("list").expect(0, "analogy.colour", "analogy.dinov2")


def test_ids_of_probes_on_own_data(tmp_path):
    data = {"photos": searchers.rows(), "pairs": {"dim": photos.pairs(tmp_path)}}
    options = {"changes": "blur", "by": "site", "twins": True, "photo_trials": 2}
    results = latent_probes.evaluate(toys.thumbnails(), probes=ON_OWN_DATA.split(), **data, **options)
    assert {row.probe for row in results.results + results.gaps} == set(ON_OWN_DATA.split())


INSIDE_THE_TEST = """
import pytest
from latent_probes.stimuli import Shape

GRID = [[Shape(kind, colour) for colour in ("red", "blue")] for kind in ("circle", "square")]

@pytest.mark.probe("mine.transfer")
def test_transfer(encoder, probe):
    probe.transfer(encoder, [GRID], search=None)

@pytest.mark.probe("mine.invariance")
def test_invariance(encoder, probe):
    probe.invariance(encoder, [GRID], search=None)

@pytest.mark.probe("mine.score")
def test_score(encoder, probe):
    probe.score(encoder, [GRID[0]], lambda vectors: 0.5)

@pytest.mark.claim("index.width")
def test_the_vectors_fit_our_index(encoder):
    "Its vectors are flat."
    assert encoder.embed([Shape().draw()]).ndim == 2
"""


def test_probes_and_claims_that_are_defined_inside_their_tests(project):
    project.write("test_mine.py", INSIDE_THE_TEST)
    project.pytest(toy("colour_and_shape"), "--probe-report=probe-report").expect(0)
    assert {probe for probe, _ in verdicts(project.results())} == {"mine.transfer", "mine.invariance", "mine.score"}
    assert [claim["status"] for claim in project.results()["extensions"]] == ["confirmed"]
