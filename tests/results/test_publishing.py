"""What is committed or published holds no secret, home folder or name of a photo."""

import json
import shlex
from pathlib import Path

import pytest

from latent_probes import ProbeError, evaluate, read_results
from latent_probes.cli import main
from latent_probes.encoders.redaction import public_spec, redacted, without_home
from latent_probes.options.columns import columns_from
from latent_probes.results.io import write_results
from support import toys
from support.photo_toys import album
from support.project import QUICK
from support.serving import Server

KEY = "MADEUP0123456789"
FEW = {"probes": ["analogy.colour"], "trials": 8, "search": 0}
CLIENT = """
from support import toys

def make(key, kind="colour_and_shape", size=1):
    if kind == "refused":
        raise PermissionError(f"{key} is not a key")
    embed = getattr(toys, kind)()
    return type("Client", (), {"fingerprint": "v1", "__call__": lambda _, images: embed(images)})()
"""


def client(kind="colour_and_shape", key=KEY):
    return f"py:client.py:make(key='{key}', kind={kind})"


def written(folder):
    return "".join(file.read_text() for file in Path(folder).glob("*.*"))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("latent_probes.reports.folder.draw_all", lambda results, store: {})
    Path("client.py").write_text(CLIENT)


@pytest.mark.parametrize(
    ("spec", "public"),
    [
        ("py:m:f(size=4, on=true, mean=(0, -1.5))", None),
        ("runs/a (copy)/step-1+fix.safetensors", None),
        ("http://host/home/embed#org/name", "http://host/***/embed#org/name"),
        ("py:m:f(key='a)b', size=4)+fix.safetensors", "py:m:f(key=***, size=4)+fix.safetensors"),
        ("py:m:f(é='ü', key=key, headers={'k': 1}, n=2)", "py:m:f(é=***, key=***, headers=***, n=2)"),
        ("py:m:f(key=sk-abc-123)", "py:m:f(key=***)"),
        ("py:m:f(key=12ab, n=2)", "py:m:f(***)"),
        ("py:m:f(abc)", "py:m:f(***)"),
        ("py:m:f(key='abc", "py:m:f(***"),
        ("timm:x(pool=avg)", "timm:x(pool=***)"),
        ("https://host/e?code=a/b==&v=1&abc&YWJj==#m", "https://host/***?code=***&v=***&***&***#m"),
        ("grpc://me:abc@host#m", "grpc://***@host#m"),
        ("/home/ann/vit+/Users/bob.k/a.pt", "~/vit+~/a.pt"),
    ],
)
def test_a_public_spec(spec, public):
    assert public_spec(spec) == public_spec(public_spec(spec)) == (public or spec)


def test_the_users_own_home_may_be_anywhere(monkeypatch):
    monkeypatch.setenv("HOME", "/nfs/u/ann")
    assert without_home("in /nfs/u/ann/m, not /nfs/u/anne/m") == "in ~/m, not /nfs/u/anne/m"


@pytest.mark.parametrize("echo", [f"'Bearer {KEY}'", KEY, f"{KEY[:13]}...", f"/embed?code={KEY}"])
def test_a_message_that_repeats_part_of_a_value_loses_it(echo):
    assert KEY[:6] not in redacted(f"refused {echo}", [f"py:m:f(header='Bearer {KEY}')"])


def test_no_secret_reaches_a_file_or_the_terminal(project):
    project.write("client.py", CLIENT)
    with Server(toys.thumbnails()) as server:
        specs = [client("shape_only"), client("refused"), f"py:client.py:make('{KEY}', 'refused')"]
        specs.append(server.spec.replace("#", f"?jwt={KEY}#"))
        more = ["--junitxml=probe-report/junit.xml", "-o", "junit_logging=all", "-rA", "-v", "--showlocals"]
        models = [f"--probe-model={spec}" for spec in specs]
        outcome = project.run("-m", "analogy and not study", "--probe-trials=12", *models, *more)
    outcome.expect(1, "*** is not a key", "after filling in each ***")
    assert KEY not in outcome.output + project.report_text()
    encoders = project.results()["encoders"].values()
    assert [info["status"] for info in encoders] == ["ok", "error", "error", "ok"]
    assert not any(info["fingerprint"] for info in encoders), "a digest of the SPEC is stored"


def test_specs_that_differ_only_in_a_string_keep_their_own_names_among_any_others(tmp_path):
    def names(*kinds):
        return [column.name for column in columns_from([client(kind) for kind in kinds], tmp_path)]

    first, second = names("a", "b")
    third, again = names("c", "b")
    assert len({first, second, third}) == 3 and again == second
    assert columns_from([f"{second}={client('b')}"], tmp_path)[0].name == second


def test_models_that_hiding_makes_alike_are_not_merged_or_added_over_each_other(capsys):
    evaluate(client(), **FEW).save("a")
    evaluate(client("shape_only"), **FEW | {"probes": ["hue.transfer"]}).save("b")
    assert main(["accept", "a/results.json", "base.json"]) == 0
    assert main(["report", "a", "b"]) == main(["accept", "--add", "b/results.json", "base.json"]) == 2
    assert capsys.readouterr().err.count("NAME=SPEC") == 2


def as_an_earlier_release_stored(file, *kinds):
    """Results whose names and SPECs are whole."""
    results = evaluate({f"@{kind}": client(kind) for kind in kinds}, **FEW)
    write_results(results, Path(file))
    data = json.loads(Path(file).read_text())
    for kind in kinds:
        data["encoders"][f"@{kind}"] |= {"spec": client(kind), "fingerprint": "digest-of-the-spec"}
    text = json.dumps(data)
    for kind in kinds:
        text = text.replace(f"@{kind}", client(kind).removeprefix("py:client.py:"))
    Path(file).write_text(text)


def test_an_earlier_releases_files_still_gate_and_their_secrets_go_no_further(project):
    kinds = ["shape_only", "colour_and_shape"]
    as_an_earlier_release_stored(old := project.path / "old.json", *kinds)
    project.write("client.py", CLIENT)
    project.run(*QUICK, *(f"--probe-model={client(kind)}" for kind in kinds), "--probe-baseline=old.json").expect(0)
    assert [row["change"] for row in project.results()["comparison"]] == ["unchanged"] * 2
    for kind in kinds:
        assert evaluate(client(kind), baseline=old, **FEW).comparison[0].change == "unchanged"
    assert main(["report", str(old), "-o", "out"]) == main(["accept", str(old), "out/base.json"]) == 0
    evaluate(client(), save_baseline="other/base.json", **FEW)
    read_results(old).save("other")
    new = project.report_text() + written("out") + written("other")
    assert KEY in read_results(old).model_dump_json() and KEY not in new and "digest-of-the-spec" not in new


def test_a_mistake_in_a_spec_is_told_without_its_secret():
    with pytest.raises(ProbeError, match="cannot be read") as error:
        evaluate(f"py:client.py:make(key='{KEY}' size=2)")
    assert KEY not in str(error.value)


@pytest.mark.integration
def test_only_the_terminal_has_real_paths_and_its_command_runs(project, tmp_path):
    project.env["HOME"] = str(home := tmp_path / "ann")
    album(home / "my photos", 64)
    (home / "m.py").write_text("from support.photo_toys import *\ndef make(weights): return sees_mean_colour()")
    spec = f"py:{home}/m.py:make(weights='{home}/m.py')"
    flags = [f"--probe-photos={home}/my photos", "-k", "photos.retrieval", "--probe-show-photos"]
    outcome = project.run(f"--probe-model={spec}", *flags, "--probe-save-baseline=probe-report/base.json").expect(0)
    assert str(home) not in project.report_text() and "py:~/m.py" in project.report_text()
    (command,) = [shlex.split(line) for line in outcome.output.splitlines() if "latent-probes fix" in line]
    assert f"--probe-model={spec}" in command and "recall@1" in project.cli(*command[1:]).text


def test_a_baseline_has_no_file_names_even_if_the_report_shows_them():
    for file in list(album(Path("photos"), 32).glob("*/*.png")):
        file.rename(file.with_name(f"PRIVATE-{file.name}"))
    asked = {"photos": "photos", "probes": ["photos.by_class", "photos.retrieval"], "photo_trials": 2}
    results = evaluate("pixels", show_photos=True, save_baseline="base.json", **asked)
    assert "PRIVATE" in results.model_dump_json() and "PRIVATE" not in Path("base.json").read_text()


FAILING_TESTS = """
import pytest
from latent_probes.errors import DataError

def read(path):
    raise OSError(f"cannot read {path}")

@pytest.mark.probe("own.raises")
def test_raises(encoder, probe):
    read("/home/ann/scans/PRIVATE" + " PERSON.jpg")

@pytest.mark.probe("own.data")
def test_data(encoder, probe):
    raise DataError("PRIVATE-PERSON has no extension")
"""


def test_junit_has_a_failure_without_the_paths_that_the_terminal_shows(project):
    project.write("test_own.py", FAILING_TESTS)
    outcome = project.pytest("test_own.py", "--probe-model=pixels", "--junitxml=junit.xml")
    junit = (project.path / "junit.xml").read_text()
    assert "/home/ann/scans/PRIVATE PERSON.jpg" in outcome.output and "PRIVATE-PERSON has" in outcome.output
    assert "OSError: cannot read" in junit and "in read" in junit
    assert not any(word in junit for word in ("PRIVATE", "PERSON", "/home/ann"))
