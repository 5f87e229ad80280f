"""A sample of 1,000 from a Parquet file of 100,000 images, beside one of 10,000."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

CLASSES = 100


def write(file, count, group_size):
    """Noise of about 3 kB an image. Each class has its own pattern, and each image its own pixels."""
    rng = np.random.default_rng(0)
    patterns, cells = rng.integers(0, 224, (CLASSES, 32, 32, 3), dtype=np.uint8), []
    for row in range(count):
        values = patterns[row % CLASSES] + rng.integers(0, 32, (32, 32, 3), dtype=np.uint8)
        Image.fromarray(values).save(buffer := io.BytesIO(), "BMP")
        cells.append({"bytes": buffer.getvalue(), "path": f"{row}.bmp"})
    table = pa.table({"image": cells, "label": np.arange(count) % CLASSES})
    parquet.write_table(table, file, row_group_size=group_size)
    return file


@pytest.mark.parametrize("group_size", [100, 100_000])
def test_ten_times_the_images(group_size, tmp_path, in_turn, figure):
    """Each in a process of its own, with an encoder that takes no memory to speak of. The peak needs Linux."""
    large, small = (write(tmp_path / f"{count}.parquet", count, group_size) for count in (100_000, 10_000))
    runs = {}

    def run(file):
        runs[file] = json.loads(subprocess.check_output([sys.executable, __file__, file]))

    (slow,), (quick,) = in_turn(lambda: run(large), lambda: run(small), 1)
    high, low = runs[large], runs[small]
    note = (
        f"{high['mb']:.0f} MB and {slow:.0f} s against {low['mb']:.0f} MB and {quick:.0f} s; {high['decoded']} decoded."
    )
    figure(f"Row groups of {group_size:,}, times the peak memory", [high["mb"] / low["mb"]], most=1.5, note=note)
    assert high["recall"] == 1 and high["decoded"] <= 1000 + 24 * 8  # the gallery, and the trials of photos.by_class


if __name__ == "__main__":
    from latent_probes import evaluate

    decoded, real = set(), Image.open
    Image.open = lambda file: decoded.add(hash(file.getvalue())) or real(file)
    results = evaluate(
        "pixels", probes=["photos.retrieval", "photos.by_class"], photos=sys.argv[1], gallery=1000, cache=False
    )
    (peak,) = (line.split()[1] for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    recall = results.get("photos.retrieval").score
    print(json.dumps({"mb": int(peak) * 1024 / 1e6, "decoded": len(decoded), "recall": recall}))
