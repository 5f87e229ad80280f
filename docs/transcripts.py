"""Reads the files, commands and outputs that a page of the manual shows.

A code block whose first line is a comment with a file's name is that file. An `sh` block that is followed by a `text`
block is commands and their output. A comment before the `text` block may say which `paragraphs` of the output to keep,
and name a `picture` of the report: <!-- paragraphs=1,2 picture=gate.png -->
"""

import re
from dataclasses import dataclass

FILE = re.compile(r"^```\w+\n(# (\S+\.\w+)\n.*?)^```$", re.MULTILINE | re.DOTALL)
TRANSCRIPT = re.compile(
    r"^```sh\n(?P<script>[^`]*)```\n\n(?:<!-- (?P<settings>[^>]*) -->\n)?```text\n(?P<output>(?s:.*?))^```$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Transcript:
    commands: list[str]
    output: str
    settings: dict[str, str]

    @classmethod
    def of(cls, found: re.Match[str]) -> "Transcript":
        settings = dict(word.split("=") for word in (found["settings"] or "").split())
        return cls(found["script"].replace("\\\n", "").splitlines(), found["output"], settings)


def files_of(page: str) -> dict[str, str]:
    return {name: text for text, name in FILE.findall(page)}


def transcripts_of(page: str) -> list[Transcript]:
    return [Transcript.of(found) for found in TRANSCRIPT.finditer(page)]
