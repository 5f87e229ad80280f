"""Lets mkdocstrings read the `#:` comment above an attribute as its docstring."""

from itertools import takewhile

import griffe


class AttributeComments(griffe.Extension):
    def on_attribute_instance(self, *, attr: griffe.Attribute, **_: object) -> None:
        above = map(str.strip, reversed(attr.module.lines[: attr.lineno - 1]))
        if comments := [line.removeprefix("#:") for line in takewhile(lambda line: line.startswith("#:"), above)]:
            attr.docstring = griffe.Docstring("\n".join(reversed(comments)), parent=attr)
