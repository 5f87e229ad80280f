"""The command that a failing cell offers reads the photos as the run did."""

import shlex

import pytest
from PIL import Image

from support.photo_toys import album
from support.project import toy


@pytest.mark.parametrize(
    "flags",
    [
        ["--probe-photos=t.csv", "--probe-column=path=a", "--probe-column=label=b c", "--probe-image-root=data/all"],
        ["--probe-photos=data", "--probe-classes=leaf"],
    ],
)
@pytest.mark.integration
def test_it_carries_the_layout_and_fix_takes_that(flags, project):
    root = album(project.path / "data/all", 64)
    for folder, colour in zip(sorted(root.iterdir()), ["red", "lime", "blue", "yellow"], strict=True):
        for file in folder.iterdir():  # colour then tells the class, so a grey query fails
            Image.blend(photo := Image.open(file), Image.new("RGB", photo.size, colour), 0.3).save(file)
    rows = [f"{file.relative_to(root)},{file.parent.name}" for file in sorted(root.glob("*/*.png"))]
    project.write("t.csv", "\n".join(["a,b c", *rows]))
    shown = ["--probe-changes=grey", "--probe-show-photos", "-k", "photos.grey"]
    project.run(toy("sees_mean_colour", module="photo_toys"), *flags, *shown).expect(0)
    (result,) = project.results()["results"]
    _, *words = shlex.split(result["fix"])
    assert set(flags) <= {word.replace(f"{project.path}/", "") for word in words}
    assert "photos.grey, new photos on both sides" in project.cli(*words).text
