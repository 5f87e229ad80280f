"""The command that a failing cell offers reads the photos as the run did."""

import shlex

import pytest

from support.photo_toys import album
from support.project import toy


@pytest.mark.parametrize(
    "flags",
    [
        ["--probe-photos=t.csv", "--probe-column=path=a", "--probe-column=label=b c", "--probe-image-root=data/all"],
        ["--probe-photos=data", "--probe-classes=leaf"],
    ],
)
def test_it_carries_the_layout_and_fix_takes_that(flags, project):
    root = album(project.path / "data/all", 64)
    rows = [f"{file.relative_to(root)},{file.parent.name}" for file in sorted(root.glob("*/*.png"))]
    project.write("t.csv", "\n".join(["a,b c", *rows]))
    shown = ["--probe-changes=grey", "--probe-show-photos", "-k", "photos.grey"]
    project.run(toy("sees_mean_colour", module="photo_toys"), *flags, *shown).expect(0)
    (result,) = project.results()["results"]
    _, *words = shlex.split(result["fix"])
    assert set(flags) <= {word.replace(f"{project.path}/", "") for word in words}
    assert f"recall@1 {result['score']:.3f}" in project.cli(*words).text
