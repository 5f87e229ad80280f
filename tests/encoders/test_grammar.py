"""Parsing SPECs: arguments, revisions, and paths that contain the grammar's own characters."""

import pytest

from latent_probes import ProbeError
from latent_probes.encoders.grammar import parse
from latent_probes.options.columns import columns_from


@pytest.mark.parametrize("run", ["lr+wd", "run#2", "a+b#c"])
def test_a_sweep_under_a_folder_with_a_plus_or_a_hash(run, tmp_path):
    base = tmp_path / run / "base"
    base.mkdir(parents=True)
    for step in (2, 10):
        (tmp_path / run / f"step-{step}").mkdir()
        (tmp_path / run / f"step-{step}/config.json").write_text("{}")
        (tmp_path / run / f"epoch={step}.pt").write_bytes(b"PK")
    folders = columns_from([f"{run}/step-*"], tmp_path)
    assert [parse(c.spec, tmp_path).path for c in folders] == [tmp_path / run / f"step-{n}" for n in (2, 10)]
    for part in ("", "#teacher"):
        files = columns_from([f"ft=./{run}/base(hidden_act=relu)+{run}/epoch=*.pt{part}"], tmp_path)
        assert [column.name for column in files] == ["ft/epoch=2.pt", "ft/epoch=10.pt"]
        spec = parse(files[1].spec, tmp_path)
        assert (spec.path, spec.overlay, spec.part) == (base, tmp_path / run / "epoch=10.pt", part[1:])


@pytest.mark.parametrize(
    ("text", "name", "arguments"),
    [
        ("timm:x(img_size=96)", "timm:x(img_size=96)", {"img_size": 96}),
        ("a=timm:x(pool=avg, eps=1e+3, on=true)", "a", {"pool": "avg", "eps": 1000, "on": True}),
        ("org/name@refs/pr/1", "name@refs/pr/1", {}),
        ("org/name@v1(mean=(0, 1))", "name@v1(mean=(0, 1))", {"mean": [0, 1]}),
    ],
)
def test_arguments_and_revisions_in_a_spec(text, name, arguments, tmp_path):
    [column] = columns_from([text], tmp_path)
    assert (column.name, parse(column.spec, tmp_path).arguments) == (name, arguments)


@pytest.mark.parametrize("text", ["timm:x(a=open('f'))", "timm:x(a=)", "timm:x(a=1)(b=2)", "pixels(a=1)"])
def test_arguments_that_cannot_be_used(text, tmp_path):
    with pytest.raises(ProbeError, match="arguments"):
        parse(text, tmp_path)
