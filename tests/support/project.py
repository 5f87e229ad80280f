"""A user's project in a scratch folder, in which real commands are run."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from support.forking import run_forked

ROOT = Path(__file__).parents[2]
#: The colour probe alone, with no search.
QUICK = ("-m", "analogy and not study", "--probe-search=0")
TIMEOUT = 1500
#: Variables that nothing reads before a command starts. A change to any other needs a new interpreter.
READ_LATE = ("GITHUB_", "HF_", "KILL_", "LATENT_PROBES_", "TOY_")


def toy(factory, name=None, module="toys"):
    return f"--probe-model={name or factory}=py:support.{module}:{factory}"


def faulty(factory, name=None):
    return toy(factory, name, "faulty")


def cells(results):
    """What must not depend on how a run was made."""
    return {(row["probe"], row["encoder"]): (row["score"], row["trials"]) for row in results["results"]}


def verdicts(results, key="results", field="verdict"):
    return {(row["probe"], row["encoder"]): row[field] for row in results[key]}


def changes(results):
    return verdicts(results, "comparison", "change")


@dataclass
class Outcome:
    status: int
    output: str

    @property
    def text(self):
        """The output with its line breaks undone."""
        return " ".join(self.output.split())

    def expect(self, status, *phrases):
        __tracebackhide__ = True
        assert self.status == status, self.output
        for phrase in phrases:
            assert phrase in self.text, self.output
        assert "Traceback" not in self.output and "INTERNALERROR" not in self.output, self.output
        return self


class Project:
    def __init__(self, path, forks=True):
        self.path, self.forks = path, forks
        path.mkdir(parents=True, exist_ok=True)
        foreign = ("PYTEST_", "LATENT_PROBES_", "GITHUB_", "OMP_NUM_THREADS", "PYTHONDONTWRITEBYTECODE")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
        self.env |= {
            "PYTHONPATH": str(ROOT / "tests"),
            "LATENT_PROBES_CACHE": str(path / ".cache"),
            "HF_HUB_OFFLINE": "1",
            "COLUMNS": "80",
            # Hypothesis keeps here its scan of the source, which every new process would otherwise repeat.
            "HYPOTHESIS_STORAGE_DIRECTORY": str(ROOT / ".hypothesis"),
        }
        self._usual = self._read_early()

    def _read_early(self):
        return {name: value for name, value in self.env.items() if not name.startswith(READ_LATE)}

    def online(self):
        self.env.pop("HF_HUB_OFFLINE")
        return self

    def write(self, name, text):
        (file := self.path / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
        return file

    def start(self, *command, **options):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([*map(str, command)], **{"cwd": self.path, "env": self.env} | streams | options)

    def call(self, *command, **options):
        with self.start(*command, **options) as process:
            try:
                output = process.communicate(timeout=TIMEOUT)[0]
            finally:
                process.kill()
        return Outcome(process.returncode, output)

    def python(self, *arguments, **options):
        forkable = arguments[:2] in (("-m", "latent_probes"), ("-m", "pytest"))
        if forkable and self.forks and not options and self._read_early() == self._usual:
            return Outcome(*run_forked(arguments[1], arguments[2:], self.path, self.env, TIMEOUT))
        return self.call(sys.executable, *arguments, **options)

    def pytest(self, *arguments):
        return self.python("-m", "pytest", *arguments)

    def cli(self, *arguments, **options):
        return self.python("-m", "latent_probes", *arguments, **options)

    def run(self, *arguments, **options):
        return self.cli("run", *arguments, **options)

    def start_run(self, *arguments):
        return self.start(sys.executable, "-m", "latent_probes", "run", *arguments)

    def results(self, folder="probe-report"):
        return json.loads((self.path / folder / "results.json").read_text())

    def report_text(self, folder="probe-report"):
        """Everything that the report folder says."""
        return "".join(file.read_text() for file in sorted((self.path / folder).glob("*.*")))

    def imported(self, *arguments):
        """The top-level modules that a `latent-probes` command imports."""
        script = (
            "import sys; from latent_probes.cli import main; status = main(sys.argv[1:]); "
            "print('\\n', *{name.partition('.')[0] for name in sys.modules}); sys.exit(status)"
        )
        return set(self.python("-c", script, *arguments).expect(0).output.splitlines()[-1].split())
