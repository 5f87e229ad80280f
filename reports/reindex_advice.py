"""Whether a search index must be built again, in words, and the command that tells where the run cannot."""

from __future__ import annotations

import shlex
from collections.abc import Mapping

from latent_probes.encoders.base import CUSTOM
from latent_probes.errors import listed
from latent_probes.reports.gate_advice import to_ship
from latent_probes.results.model import Reindexing, Results
from latent_probes.results.records import EncoderInfo


def _that_matter(results: Results) -> list[Reindexing]:
    """Of a sweep, only the step that would be shipped."""
    shipped = {to_ship(results, sweep) for sweep in results.sweeps}
    return [row for row in results.reindexing if row.encoder in shipped or not results.encoders[row.encoder].sweep]


def _old(results: Results, row: Reindexing) -> EncoderInfo | None:
    return (results.baseline.encoders if results.baseline else results.encoders).get(row.against)


def _may_be_miswired(results: Results, row: Reindexing) -> bool:
    """An export, a server or a user's function that is set against a checkpoint."""
    new, old = results.encoders[row.encoder], _old(results, row)
    return (new.export or new.readout == CUSTOM) and old is not None and old.readout != CUSTOM and not old.export


def opening(results: Results) -> list[str]:
    rows, said = [row for row in _that_matter(results) if row.needed is not False], []
    for needed, advice in [(True, "re-index"), (None, "check whether your index still serves")]:
        if some := [row for row in rows if row.needed is needed]:
            whose = f"for {some[0].encoder}, " if len(some) > 1 else ""
            doubt = ", which may be chance. More photos would tell" if needed is None and some[0].searched else ""
            said.append(
                f"If you ship {listed((row.encoder for row in some), 3)}, {advice}: {whose}{some[0].reason}{doubt}."
            )
    if deployed := [row.encoder for row in rows if _may_be_miswired(results, row)]:
        said.append(
            f"But if {listed(deployed, 3)} should give the old vectors, first check the preprocessing and pooling: "
            "some faults, and two at once, go unnamed."
        )
    return said


def command_lines(results: Results, specs: Mapping[str, str] | None = None) -> list[str]:
    """For the first encoder of which only the anchors have spoken, and whose vectors are of the old size.

    `specs`, by encoder, replace the stored SPECs.
    """
    specs = specs or {}
    comparable = {drift.encoder for drift in results.drift if drift.cosine is not None and not drift.fails}
    for row in _that_matter(results):
        old, new = _old(results, row), results.encoders[row.encoder]
        if row.needed is not False and not row.searched and row.encoder in comparable and old:
            old_spec = specs.get(row.against, old.spec)
            if results.baseline:  # its path may since have been given the new weights
                old_spec = "OLD" if old.spec == new.spec else old.spec
            models = [f"old={old_spec}", f"new={specs.get(row.encoder, new.spec)}"]
            words = ["latent-probes", "run", "-k", "photos.old_gallery", "--probe-photos=PATH"]
            words += [f"--probe-model={model}" for model in models] + ["--probe-against=old", "-o", "probe_baseline="]
            return [f"To see what {row.encoder} loses in the old index, on your photos:", shlex.join(words)]
    return []
