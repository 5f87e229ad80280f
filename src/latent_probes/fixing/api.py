"""`fix()`: choosing the probes and data, fitting and testing the map, and checking that search by text survives it."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from latent_probes.api import chosen_probes, opened_run, probes_from
from latent_probes.common.version import __version__
from latent_probes.data.manifest import photo_id
from latent_probes.encoders.base import Encoder, Tokenizer
from latent_probes.encoders.fix_file import Origin, TextOutcome
from latent_probes.errors import DataError, NotApplicableError, ProbeError
from latent_probes.fixing.gallery_task import MAX_VALIDATION_PHOTOS, GalleryTask, with_sampled_gallery
from latent_probes.fixing.result import FigureChange, Fix, require_replaceable
from latent_probes.fixing.tasks import Captions, FixTask
from latent_probes.fixing.trial_task import TrialTask
from latent_probes.fixing.validation import CrossValidation
from latent_probes.measures.gallery import Searcher
from latent_probes.measures.zero_shot import CaptionMeasure, TextToImage, ZeroShot, class_weights, is_code
from latent_probes.numerics.distances import unit
from latent_probes.numerics.rates import Clusters, group_numbers, pooled
from latent_probes.options.declarations import FIX_OPTIONS
from latent_probes.probe import FromGallery, Probe
from latent_probes.runner.runner import Runner

_TEXT_TO_IMAGE = "photos.text_to_image"
#: Search by text counts as lost if its mAP falls significantly, or by this much even if that is not significant.
_MATERIAL_LOSS = 0.05
#: Meaningless captions match one class by luck on average, and rarely more than this many.
_LUCKY_CLASSES = 3


def fix(
    model: Any,
    processor: Any = None,
    *,
    probes: Sequence[str | Probe],
    also: Sequence[str | Probe] = (),
    output: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Fix:
    """Fit a linear map that improves `probes`, and test it on data that it did not see.

    `model`, `processor` and `options` are as for `evaluate`. The result gives the gain, and the map's cost on the
    probes in `also` and on your photos, if any. A map that is `proven` is saved to `output`, if that is given.
    """
    if isinstance(model, Mapping):
        raise ProbeError("A fix is for one encoder. Give one model.")
    if unrelated := sorted(options.keys() - set(FIX_OPTIONS)):
        raise ProbeError(f"fix() has no option {unrelated[0]!r}. It takes {', '.join(FIX_OPTIONS)}.")
    if not isinstance(output, str | os.PathLike | None):
        raise ProbeError(f"fix()'s output= takes a path, not {type(output).__name__}.")
    with opened_run(model, processor, None, None, options) as runner:
        return fix_with_runner(runner, probes_from(probes), probes_from(also), None if output is None else Path(output))


def fix_with_runner(runner: Runner, probes: list[str | Probe], also: list[str | Probe], output: Path | None) -> Fix:
    """What `fix()` and the `fix` command share, once they have a runner for the model."""
    if len(runner.settings.columns) != 1:
        raise ProbeError("A fix is for one encoder. Give one --probe-model, without a glob.")
    if output:
        require_replaceable(output, runner.inputs)
    fitted, others = _resolve_probes(runner, probes, also)
    for probe in fitted:
        runner.check_data(probe)
    for probe in others:
        with suppress(DataError):  # a note will say why its cost is missing
            runner.check_data(probe)
    name = runner.settings.columns[0].name
    encoder = runner.pool.get(name)
    if isinstance(encoder, Tokenizer):
        raise ProbeError(f"{name} is a tokenizer, which is scored by its tokens, so a map on vectors cannot fix it.")
    tasks = [_task(runner, name, probe, fitted=True) for probe in fitted]
    captions, on_text, notes = _text_search(runner, name)
    validation = CrossValidation(tasks, captions)
    ledger = [change for task in tasks for change in validation.test(task)]
    new_queries = [change for task in tasks for change in validation.effect(task, task.query_splits)]
    new_classes = [change for task in tasks for change in validation.effect(task, task.class_splits)]
    for probe in {probe.id: probe for probe in others + on_text}.values():
        try:
            cost, on_new_classes = _cost(validation, _task(runner, name, probe, fitted=False))
        except (NotApplicableError, DataError) as error:
            notes.append(f"The cost on {probe.id} is not measured: {str(error).rstrip('.')}.")
        else:
            ledger += cost
            new_classes += on_new_classes
    origin = Origin(
        version=__version__,
        spec=runner.pool.info(name).spec,
        fingerprint=runner.pool.info(name).fingerprint,
        readout=encoder.describe().readout,
        probes=[probe.id for probe in fitted],
        seed=runner.settings.seed,
        photos=sorted(validation.photos),
        text=_text_outcome(ledger),
        **validation.strength._asdict(),
    )
    if encoder.fitted_on:
        notes.append(f"{name} has a fix already. The photos on which that one was fitted flatter both sides.")
    result = Fix(
        validation.final.map.mean,
        validation.final.map.matrix(),
        ledger,
        origin,
        new_queries=new_queries,
        new_classes=new_classes,
        text_mean=validation.final.text_mean if origin.text == "kept" else None,
        notes=notes,
        spec=runner.settings.columns[0].for_the_terminal(),
        inputs=runner.inputs,
    )
    if output and result.proven:
        result.save(output)
    return result


def _cost(validation: CrossValidation, task: FixTask) -> tuple[list[FigureChange], list[FigureChange]]:
    """The map's effect on a probe that it was not fitted for: on held-out data, and on held-out classes.

    If the map saw none of a retrieval probe's photos, nothing needs to be held out.
    """
    if task.full_split and not validation.has_trained_on(task.full_split):
        return validation.effect(task, [task.full_split]), []
    if not (lines := validation.effect(task, task.test_splits)):
        raise DataError("too little of its data can be held out")
    return lines, validation.effect(task, task.class_splits)


def _text_search(runner: Runner, name: str) -> tuple[Captions | None, list[Probe], list[str]]:
    """The captions and the probes that measure search by text, or else a note on why it cannot be measured."""
    if not _has_text_tower(runner.pool.get(name)):
        return None, [], []
    probes = _text_probes(runner.settings.prompt)
    try:
        if runner.settings.photos is None or not runner.photos.gallery().labelled:
            raise NotApplicableError("there are no labelled photos")
        searcher = with_sampled_gallery(runner.searcher(probes[0], name), MAX_VALIDATION_PHOTOS)
        return _captions(searcher, runner.settings.prompt), probes, []
    except (NotApplicableError, DataError) as error:
        note = (
            f"Search by text cannot be measured: {str(error).rstrip('.')}. So the fixed model refuses text. "
            "To keep it, give --probe-photos whose labels name what they show."
        )
        return None, [], [note]


def _resolve_probes(
    runner: Runner, probes: list[str | Probe], also: list[str | Probe]
) -> tuple[list[Probe], list[Probe]]:
    """The probes to fit, and those on which the cost is measured. These include retrieval, if there are photos."""
    if not probes:
        raise ProbeError("No probe was named. Name the one that the fix should improve.")
    runner.settings.twins = runner.settings.photos is not None  # a probe's twin is then among its costs
    registry = runner.registry()
    ids = [probe if isinstance(probe, str) else probe.id for probe in probes]
    on_photos = ["photos.retrieval"] if "photos.retrieval" in registry.probes else []
    chosen = chosen_probes(registry, probes + also, on_photos)
    for name in ids:
        if not chosen[name].measure.can_be_fixed:
            raise ProbeError(
                f"{name} cannot be fixed by a map: its measure, {type(chosen[name].measure).__name__}, offers "
                "nothing to fit on. A fix is for a search, a confounder, or a probe of transfer or invariance."
            )
    fitted = [probe for name, probe in chosen.items() if name in ids]
    others = [probe for name, probe in chosen.items() if name not in ids]
    return fitted, others


def _group_lookup(runner: Runner) -> Callable[[str], frozenset[str]]:
    """A function from the id of one of the user's photos to the ids of its whole group."""
    groups: dict[str, set[str]] = defaultdict(set)
    if runner.settings.photos is not None:
        gallery = runner.photos.gallery()
        for record in gallery.photos + gallery.queries:
            groups[record.group].add(photo_id(record.photo, gallery.digests))
    of_photo = {photo: group for group in map(frozenset, groups.values()) for photo in group}
    return lambda photo: of_photo.get(photo, frozenset())


def _task(runner: Runner, name: str, probe: Probe, *, fitted: bool) -> FixTask:
    encoder = runner.pool.get(name)
    try:
        probe.measure.check(encoder)
        if not probe.searches_gallery:
            return TrialTask(probe, encoder, runner.settings, fitted, _group_lookup(runner))
        embeds_captions = isinstance(probe.measure, CaptionMeasure)  # it embeds a caption for each class searched
        return GalleryTask(
            probe, runner.searcher(probe, name), fitted, MAX_VALIDATION_PHOTOS if embeds_captions else None
        )
    except (NotApplicableError, DataError) as error:
        if fitted:
            raise ProbeError(f"{probe.id} cannot be fixed: {str(error).rstrip('.')}.") from error
        raise


def _has_text_tower(encoder: Encoder) -> bool:
    try:
        encoder.embed_text(["a photo"])
    except ProbeError:
        return False
    return True


def _text_probes(prompt: str) -> list[Probe]:
    return [
        Probe(_TEXT_TO_IMAGE, trial=FromGallery(), measure=TextToImage(prompt)),
        Probe("photos.zero_shot", trial=FromGallery(), measure=ZeroShot(prompt)),
    ]


def _captions(searcher: Searcher, prompt: str) -> Captions:
    """Embed each label's caption. Raises `NotApplicableError` unless the unfixed model finds photos by them."""
    gallery, zero_shot = searcher.gallery, ZeroShot(prompt)
    if 2 * sum(map(is_code, gallery.labels)) > len(gallery.labels):
        raise NotApplicableError("your labels are numbers or codes")
    labels = [query.label for query in gallery.queries]
    hits, weights = zero_shot.answer(searcher).figures[0].values, class_weights(labels)
    balanced = pooled(hits * weights, Clusters(group_numbers(gallery.key.query_groups)), weights)
    chance = 1 / len(set(labels))
    if balanced.interval()[0] <= min(_LUCKY_CLASSES * chance, (1 + chance) / 2):
        raise NotApplicableError("the model's text tower cannot tell your photos by their labels")
    texts = searcher.encoder.embed_text([zero_shot.caption(label) for label in gallery.labels])
    return Captions(gallery.labels, unit(texts))


def _text_outcome(ledger: Sequence[FigureChange]) -> TextOutcome:
    """Whether the map keeps text-to-image search. A loss on zero-shot classification is only reported."""
    change = next((change for change in ledger if change.probe == _TEXT_TO_IMAGE), None)
    if change is None:
        return "unmeasured"
    return "lost" if change.outcome == "loss" or change.after < change.before - _MATERIAL_LOSS else "kept"
