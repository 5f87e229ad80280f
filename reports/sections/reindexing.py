"""Whether a search index must be built again for a new encoder, and the command that tells where the run cannot."""

from __future__ import annotations

import shlex

from latent_probes.errors import listed
from latent_probes.reports.section import Command, Priority, Section, Urgency
from latent_probes.reports.sections.sweeps import step_to_ship
from latent_probes.results.results import Reindexing, Results
from latent_probes.results.schema import EncoderInfo


def section(results: Results) -> Section:
    shipped = {step_to_ship(results, sweep) for sweep in results.sweeps}
    rows = [row for row in results.reindexing if row.encoder in shipped or not results.encoders[row.encoder].sweep]
    in_doubt = [row for row in rows if row.needed is not False]
    kept = [
        f"The old index can stay for {row.encoder}: {row.reason}."
        for row in rows
        if row.searched and row.needed is False
    ]
    opening: dict[int, list[str]] = {Priority.FINDINGS - 1: _advice(results, in_doubt) + kept[:1]}
    command = _command(results, in_doubt)
    steps: dict[int, Command] = {Urgency.CHECK_INDEX: command} if command else {}
    return Section("reindexing", "", 120, opening=opening, next_steps=steps)


def _old_encoder(results: Results, row: Reindexing) -> EncoderInfo | None:
    return (results.baseline or results).encoders.get(row.against)


def _is_deployed_copy(results: Results, row: Reindexing) -> bool:
    """Whether an export, a server or a user's function is compared with a checkpoint that it may copy."""
    new, old = results.encoders[row.encoder], _old_encoder(results, row)
    return old is not None and new.may_be_miswired(old)


def _advice(results: Results, rows: list[Reindexing]) -> list[str]:
    """`rows` are those that need a new index, or may."""
    sentences = []
    for needed, action in [(True, "re-index"), (None, "check whether your index still serves")]:
        if alike := [row for row in rows if row.needed is needed]:
            first = alike[0]
            reason = f"for {first.encoder}, {first.reason}" if len(alike) > 1 else first.reason
            if needed is None and first.searched:
                reason += ", which may be chance. More photos would tell"
            sentences.append(f"If you ship {listed((row.encoder for row in alike), 3)}, {action}: {reason}.")
    if deployed := [row.encoder for row in rows if _is_deployed_copy(results, row)]:
        sentences.append(
            f"But if {listed(deployed, 3)} should give the old vectors, first check the preprocessing and pooling: "
            "some faults, and two at once, go unnamed."
        )
    return sentences


def _command(results: Results, rows: list[Reindexing]) -> Command | None:
    """The command that searches the old index, for the first encoder that has not and whose vectors would fit it."""
    comparable = {drift.encoder for drift in results.drift if drift.cosine is not None and not drift.fails}
    for row in rows:
        old, new = _old_encoder(results, row), results.encoders[row.encoder]
        if old is None or row.searched or row.encoder not in comparable:
            continue
        # If the baseline has the same SPEC, that path now holds the new weights.
        old_spec = "OLD" if results.baseline and old.spec == new.spec else old.spec
        models = {"new=": row.encoder} if results.baseline else {"old=": row.against, "new=": row.encoder}
        words = ["latent-probes", "run", "-k", "photos.old_gallery", "--probe-photos=PATH"]
        words += [f"--probe-model=old={old_spec}", f"--probe-model=new={new.spec}"]
        words += ["--probe-against=old", "-o", "probe_baseline="]
        intro = f"To see what {row.encoder} loses in the old index, on your photos:"
        return Command(intro, shlex.join(words), models)
    return None
