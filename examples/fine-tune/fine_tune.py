"""Fine-tune DINOv2-small on a folder of photos, with one subfolder for each class, and probe it after each epoch.

    python fine_tune.py TRAINING_FOLDER PHOTOS

PHOTOS is anything that --probe-photos takes. Its queries must not be among the training photos.
"""

import argparse
from pathlib import Path

import torch
from PIL import Image, ImageOps
from transformers import AutoImageProcessor, AutoModelForImageClassification, Trainer, TrainingArguments, set_seed

from latent_probes.training.transformers import ProbeCallback

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder", type=Path)
parser.add_argument("photos")
parser.add_argument("--model", default="facebook/dinov2-small")
parser.add_argument("--epochs", type=int, default=4)
given = parser.parse_args()

files = sorted(file for file in given.folder.glob("*/*") if file.suffix.lower() in (".jpg", ".jpeg", ".png"))
if not files:
    parser.error(f"{given.folder} has no JPEG or PNG files in subfolders. Give each class a subfolder.")
classes = sorted({file.parent.name for file in files})

set_seed(0)
processor = AutoImageProcessor.from_pretrained(given.model)
model = AutoModelForImageClassification.from_pretrained(given.model, num_labels=len(classes))
model.dinov2.embeddings.requires_grad_(False)
model.dinov2.encoder.layer[:-2].requires_grad_(False)  # the last two blocks learn, which a CPU can afford


def batch(some):
    images = [ImageOps.exif_transpose(Image.open(file)).convert("RGB") for file in some]
    labels = [classes.index(file.parent.name) for file in some]
    return {
        "pixel_values": processor(images=images, return_tensors="pt")["pixel_values"],
        "labels": torch.tensor(labels),
    }


probes = ProbeCallback(processor, photos=given.photos, probes=["photos.retrieval", "hue.transfer"])
arguments = TrainingArguments(
    "fine-tuned",
    num_train_epochs=given.epochs,
    per_device_train_batch_size=16,
    learning_rate=3e-4,
    save_strategy="epoch",
    remove_unused_columns=False,
    report_to="none",
)
Trainer(
    model, arguments, data_collator=batch, train_dataset=files, processing_class=processor, callbacks=[probes]
).train()

(sweep,) = probes.monitor.results.sweeps
for step in sweep.steps:
    figures = probes.monitor.results.metrics(step)
    shown = ("photos.retrieval", "photos.retrieval/map", "hue.transfer")
    print(f"{step:9}", *(f"{name} {figures[name]:.3f}" for name in shown), sep="  ")
print(f"Step to ship: {sweep.recommended or 'none is clearly better'}. The curves are in probe-report/index.html.")
