"""A tiny ViT that learns the toy photos. `python -m support.trainees RANK STORE` is one DDP rank."""

import json
import sys
from pathlib import Path

import torch
import transformers as tf

from latent_probes import read_results
from latent_probes.training import ProbeMonitor
from support import searchers, tiny

MAP = "photos.retrieval/map"
ROWS = searchers.rows(4)
ASKED = {"photos": ROWS, "probes": ["photos.retrieval"]}
PIXELS = tiny.pixels([row["image"] for row in ROWS])
LABELS = torch.tensor([searchers.CLASSES.index(row["label"]) for row in ROWS])


def classifier():
    """With dropout, so that a callback that drew a random number would change the weights."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = tf.ViTConfig(
        image_size=64, patch_size=16, num_labels=6, hidden_dropout_prob=0.1, initializer_range=0.2, **sizes
    )
    return tf.ViTForImageClassification(config)


def logged(folder, tag):
    """The steps and values of a scalar in the folder's one TensorBoard log."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    (events,) = {file.parent for file in folder.rglob("events.out.*")}
    return [(event.step, event.value) for event in EventAccumulator(str(events)).Reload().Scalars(tag)]


def saved():
    """Each step's mAP in the report of the working folder."""
    results = read_results("probe-report/results.json")
    return {int(name.removeprefix("step-")): results.metrics(name).get(MAP) for name in results.sweeps[0].steps}


def same_weights(one, other):
    return all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


def plain_loop(model, monitor=None, steps=range(1, 3), share=slice(None)):
    optimizer, figures = torch.optim.SGD(model.parameters(), 0.1), []
    if monitor:
        figures.append(monitor.start(model, steps[0] - 1))
    for step in steps:
        optimizer.zero_grad()
        model.train()(PIXELS[share], labels=LABELS[share]).loss.backward()
        optimizer.step()
        if monitor:
            figures.append(monitor.measure(model, step))
    return figures


if __name__ == "__main__":
    rank = int(sys.argv[1])
    torch.distributed.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
    monitor, models = ProbeMonitor(tiny.processor(), report=f"report{rank}", **ASKED), []
    for watching in (None, monitor):
        models.append(torch.nn.parallel.DistributedDataParallel(classifier()))
        figures = plain_loop(models[-1], watching, share=slice(rank, None, 2))
    try:
        ProbeMonitor(tiny.processor(), photos="absent").start(models[0])
    except Exception as error:
        Path(f"{rank}.json").write_text(json.dumps([same_weights(*models), figures, str(error)]))
    torch.distributed.destroy_process_group()
