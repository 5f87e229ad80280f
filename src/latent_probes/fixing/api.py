"""`fix()`: from a model and probes to a proven map."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from latent_probes.api import chosen_probes, opened_run, probes_from
from latent_probes.common.version import __version__
from latent_probes.encoders.base import Tokenizer
from latent_probes.encoders.fix_file import Origin
from latent_probes.errors import DataError, NotApplicableError, ProbeError
from latent_probes.fixing.gallery_task import MOST_VALIDATED, GalleryTask, with_at_most
from latent_probes.fixing.result import Fix, Line, require_replaceable
from latent_probes.fixing.tasks import FixTask
from latent_probes.fixing.text import Captions, has_text_tower, text_outcome, text_probes
from latent_probes.fixing.trial_task import TrialTask
from latent_probes.fixing.validation import CrossValidation
from latent_probes.measures.zero_shot import CaptionMeasure
from latent_probes.options.declarations import FIX_OPTIONS
from latent_probes.probe import FromGallery, Probe
from latent_probes.runner.catalogue import Catalogue
from latent_probes.runner.own_photos import OwnPhotos
from latent_probes.runner.runner import Runner
from latent_probes.stimuli.rosters import mark


def fix(
    model: Any,
    processor: Any = None,
    *,
    probes: Sequence[str | Probe],
    also: Sequence[str | Probe] = (),
    output: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Fix:
    """Fit a linear map that improves `probes`, and prove it on data that it did not see.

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
        return fix_in(runner, probes_from(probes), probes_from(also), None if output is None else Path(output))


def fix_in(runner: Runner, asked: list[str | Probe], also: list[str | Probe], output: Path | None) -> Fix:
    if len(runner.settings.columns) != 1:
        raise ProbeError("A fix is for one encoder. Give one --probe-model, without a glob.")
    if output:
        require_replaceable(output, runner.inputs)
    fitted, others = _probes(runner, asked, also)
    for probe in fitted + others:
        with nullcontext() if probe in fitted else suppress(DataError):  # a note will say why its cost is missing
            runner.check_data(probe)
    encoder = runner.lineup.get(name := runner.settings.columns[0].name)
    if isinstance(encoder, Tokenizer):
        raise ProbeError(f"{name} is a tokenizer, which is scored by its tokens, so a map on vectors cannot fix it.")
    tasks = [_task(runner, name, probe, fitted=True) for probe in fitted]
    captions, on_text, notes = _text(runner, name)
    validation = CrossValidation(tasks, captions)
    ledger = [line for task in tasks for line in validation.proof(task)]
    new_queries = [line for task in tasks for line in validation.effect(task, task.query_splits)]
    new_classes = [line for task in tasks for line in validation.effect(task, task.class_splits)]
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
        spec=runner.lineup.info(name).spec,
        fingerprint=runner.lineup.info(name).fingerprint,
        readout=encoder.describe().readout,
        probes=[probe.id for probe in fitted],
        seed=runner.settings.seed,
        photos=sorted(validation.photos),
        text=text_outcome(ledger),
        **validation.strength._asdict(),
    )
    if encoder.fitted_on:
        notes.append(f"{name} has a fix already. The photos on which that one was fitted flatter both sides.")
    found = Fix(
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
    if output and found.proven:
        found.save(output)
    return found


def _cost(validation: CrossValidation, task: FixTask) -> tuple[list[Line], list[Line]]:
    """On held-out data, and on new classes. Where the map saw none of a search's photos, none need be held out."""
    if task.whole and not validation.has_trained_on(task.whole):
        return validation.effect(task, [task.whole]), []
    if not (lines := validation.effect(task, task.test_splits)):
        raise DataError("too little of its data can be held out")
    return lines, validation.effect(task, task.class_splits)


def _text(runner: Runner, name: str) -> tuple[Captions | None, list[Probe], list[str]]:
    """The captions and the probes that measure search by text, or else a note on why it cannot be measured."""
    if not has_text_tower(runner.lineup.get(name)):
        return None, [], []
    probes = text_probes(runner.settings.prompt)
    try:
        if runner.settings.photos is None or not OwnPhotos.of(runner.settings).gallery().labelled:
            raise NotApplicableError("there are no labelled photos")
        searcher = with_at_most(runner.searcher(probes[0], name), MOST_VALIDATED)
        return Captions.of(searcher, runner.settings.prompt), probes, []
    except (NotApplicableError, DataError) as error:
        note = (
            f"Search by text cannot be measured: {str(error).rstrip('.')}. So the fixed model refuses text. "
            "To keep it, give --probe-photos whose labels name what they show."
        )
        return None, [], [note]


def _probes(runner: Runner, asked: list[str | Probe], also: list[str | Probe]) -> tuple[list[Probe], list[Probe]]:
    """Those to fit, and those whose cost is wanted."""
    if not asked:
        raise ProbeError("No probe was named. Name the one that the fix should improve.")
    runner.settings.twins = runner.settings.photos is not None  # a probe's twin is then among its costs
    catalogue = Catalogue(runner.settings)
    ids = [one if isinstance(one, str) else one.id for one in asked]
    on_photos = [name for name in ["photos.retrieval"] if name in catalogue.probes]
    chosen = chosen_probes(catalogue, asked + also, on_photos)
    for name in ids:
        if not chosen[name].measure.can_be_fixed:
            raise ProbeError(
                f"{name} cannot be fixed by a map: its measure, {type(chosen[name].measure).__name__}, offers "
                "nothing to fit on. A fix is for a search, a confounder, or a probe of transfer or invariance."
            )
    return [probe for name, probe in chosen.items() if name in ids], [
        p for name, p in chosen.items() if name not in ids
    ]


def _groups(runner: Runner) -> Callable[[str], frozenset[str]]:
    """For the id of one of the photos of `--probe-photos`, those of its whole group."""
    groups: dict[str, set[str]] = defaultdict(set)
    if runner.settings.photos is not None:
        gallery = OwnPhotos.of(runner.settings).gallery()
        for entry in gallery.photos + gallery.queries:
            groups[entry.group].add(mark(entry.photo, gallery.digests))
    of_photo = {one: marks for marks in map(frozenset, groups.values()) for one in marks}
    return lambda one: of_photo.get(one, frozenset())


def _task(runner: Runner, name: str, probe: Probe, *, fitted: bool) -> FixTask:
    encoder = runner.lineup.get(name)
    try:
        probe.measure.check(encoder)
        if not isinstance(probe.trial, FromGallery):
            return TrialTask(probe, encoder, runner.settings, fitted, _groups(runner))
        embeds_captions = isinstance(probe.measure, CaptionMeasure)  # one for each class that is searched
        return GalleryTask(probe, runner.searcher(probe, name), fitted, MOST_VALIDATED if embeds_captions else None)
    except (NotApplicableError, DataError) as error:
        if fitted:
            raise ProbeError(f"{probe.id} cannot be fixed: {str(error).rstrip('.')}.") from error
        raise
