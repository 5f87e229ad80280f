"""Draws the pictures of trials in images/, and prints the worked trial's numbers."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from latent_probes import load
from latent_probes.numerics import grids
from latent_probes.numerics.distances import euclidean, unit
from latent_probes.probe import built_in_probes
from latent_probes.stimuli import Captioned
from latent_probes.stimuli.trials import Stimulus

IMAGES = Path(__file__).parent / "images"


def show(axes: Axes, scene: Stimulus) -> None:
    axes.imshow(scene.draw())
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(color="#b8bcc2")


def every_probe() -> None:
    probes = list(built_in_probes().values())
    figure = Figure((11, 11.5), layout="constrained")
    for place, probe in zip(figure.subfigures(-(-len(probes) // 4), 4).flat, probes, strict=False):
        trial = probe.draw(0, 0)
        place.suptitle(probe.id, fontweight="bold", fontsize=10)
        for i, axes in enumerate(place.subplots(2, len(trial.stimuli) // 2).flat):
            show(axes, trial.stimuli[i])
            if isinstance(trial, Captioned):
                axes.set_xlabel(trial.wordings[0][i].replace(" to the", "\nto the"), fontsize=7.5)
    figure.savefig(IMAGES / "trials.png", dpi=80)


def tutorial_trials() -> None:
    figure = Figure((7, 3.7), layout="constrained")
    for place, name in zip(
        figure.subfigures(1, 2, wspace=0.08), ["lighting.transfer", "spatial.invariance"], strict=True
    ):
        place.suptitle(name, fontweight="bold", fontsize=11)
        for axes, scene in zip(place.subplots(2, 2).flat, built_in_probes()[name].draw(0, 0).stimuli, strict=True):
            show(axes, scene)
    figure.savefig(IMAGES / "tutorial-trials.png", dpi=90)


def worked_trial() -> None:
    scenes = built_in_probes()["analogy.colour"].draw(0, 0).stimuli
    vectors = unit(load("facebook/dinov2-small").embed([scene.draw() for scene in scenes]))
    distances = euclidean(grids.predict(*vectors[:3])[None], vectors)[0]
    figure = Figure((8, 2.6), layout="constrained")
    for axes, scene, name, distance in zip(figure.subplots(1, 4), scenes, "ABCD", distances, strict=True):
        show(axes, scene)
        axes.set(title=name, xlabel=f"{distance:.3f} from the prediction")
    figure.savefig(IMAGES / "worked-trial.png", dpi=90)
    guesses = [grids.predict(*vectors[[a, b, c]]) for a, b, c, _ in grids.analogies(2)]
    print([scene.name for scene in scenes], distances.round(3))
    print("margins", [round(contest.margin, 3) for contest in grids.retrievals(euclidean(unit(guesses), vectors))])
    between = euclidean(vectors, vectors)
    print("distances", between.round(3), "share", grids.attribute_share(between))


every_probe()
tutorial_trials()
worked_trial()
