"""Records how public encoders answer the drawn probes, and prints the tables of reference/recorded.md.

    python docs/record_encoders.py [--probe ID ...] [ENCODER ...]

The answers go to reports/recorded.json. Naming encoders or probes records only those again. Older answers are kept
only where the drawings, the weights and the libraries are the same.
"""

import argparse
import json
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from statistics import fmean

from huggingface_hub import try_to_load_from_cache

from latent_probes import Results, evaluate
from latent_probes.probe import built_in_probes
from latent_probes.reports.recorded_file import Answers, RecordedEncoder, Recording
from latent_probes.stimuli.sampler import SAMPLER_VERSION

FILE = Path(__file__).parents[1] / "reports" / "recorded.json"
ENCODERS = {
    "SigLIP": "google/siglip-base-patch16-224",
    "SigLIP 2": "google/siglip2-base-patch16-224",
    "DINOv2": "facebook/dinov2-base",
    "ViT": "google/vit-base-patch16-224",
    "DINOv2-small": "facebook/dinov2-small",
    "ResNet-50": "microsoft/resnet-50",
    "ResNet-18": "timm:timm/resnet18.a1_in1k",
}
SEED, TRIALS = 0, 48
LIBRARIES = ("latent-probes", "torch", "transformers", "timm", "pillow")


def revision_of(spec: str) -> str:
    """The hub's cache keeps each file in a folder that is named after its commit."""
    weights = try_to_load_from_cache(spec.removeprefix("timm:"), "model.safetensors")
    assert isinstance(weights, str), f"{spec} has no model.safetensors in the hub's cache."
    return Path(weights).parent.name


def earlier_recording() -> Recording:
    kept = Recording.model_validate_json(FILE.read_text()) if FILE.exists() else None
    if kept and (kept.seed, kept.sampler, kept.trials) == (SEED, SAMPLER_VERSION, TRIALS):
        return kept
    return Recording(seed=SEED, sampler=SAMPLER_VERSION, trials=TRIALS)


def add(recording: Recording, name: str, results: Results, revision: str) -> None:
    (info,) = results.encoders.values()
    new = RecordedEncoder(
        spec=info.spec,
        revision=revision,
        fingerprint=info.fingerprint,
        readout=info.readout,
        versions={library: v for library, v in results.run.versions.items() if library in LIBRARIES},
    )
    if (old := recording.encoders.get(name)) and old.model_copy(update={"probes": {}}) == new:
        new = old
    recording.encoders[name] = new
    for result in results.results:
        digests = [trial.digest for trial in result.trials]
        if recording.digests.get(result.probe) != digests:
            for encoder in recording.encoders.values():
                encoder.probes.pop(result.probe, None)
        recording.digests[result.probe] = digests
        new.probes[result.probe] = Answers(verdict=result.verdict, rates=[trial.rate for trial in result.trials])


def as_text(value: object) -> str:
    """JSON with a line for each probe's list, so that a change can be read."""
    if not isinstance(value, dict) or not value or "rates" in value:
        return json.dumps(value, separators=(",", ":"))
    return "{\n" + ",\n".join(f"{json.dumps(key)}: {as_text(inner)}" for key, inner in value.items()) + "\n}"


def write(recording: Recording) -> None:
    recording.encoders = {name: recording.encoders[name] for name in ENCODERS if name in recording.encoders}
    FILE.write_text(as_text(recording.model_dump()) + "\n")


def cell(score: float, verdict: str) -> str:
    return {"pass": "**{:.2f}**", "fail": "{:.2f}", "inconclusive": "{:.2f}?"}[verdict].format(score)


def score_table(recording: Recording) -> Iterator[str]:
    yield f"| Probe | {' | '.join(recording.encoders)} |"
    yield "|---" * (len(recording.encoders) + 1) + "|"
    for probe in sorted(recording.digests):
        answers = [encoder.probes.get(probe) for encoder in recording.encoders.values()]
        yield f"| `{probe}` | {' | '.join(cell(fmean(one.rates), one.verdict) if one else '–' for one in answers)} |"


def model_table(recording: Recording) -> Iterator[str]:
    yield "| Name | Model | Revision | Readout | torch |"
    yield "|---" * 5 + "|"
    for name, one in recording.encoders.items():
        yield f"| {name} | `{one.spec}` | {one.revision[:7]} | {one.readout} | {one.versions['torch']} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("encoders", nargs="*", metavar="ENCODER", help=", ".join(ENCODERS))
    parser.add_argument("--probe", action="append", choices=list(built_in_probes()), metavar="ID")
    given = parser.parse_args()
    if set(given.encoders) - ENCODERS.keys():
        parser.error(f"choose encoders among {', '.join(ENCODERS)}")
    recording = earlier_recording()
    for name in given.encoders or ENCODERS:
        results = evaluate(ENCODERS[name], probes=given.probe, seed=SEED, trials=TRIALS, search=0, device="cpu")
        if ENCODERS[name].startswith("timm:"):
            results.run.versions["timm"] = version("timm")
        add(recording, name, results, revision_of(ENCODERS[name]))
        write(recording)
    print(*score_table(recording), "", *model_table(recording), sep="\n")


if __name__ == "__main__":
    main()
