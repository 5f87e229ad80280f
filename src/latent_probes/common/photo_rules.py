"""The rules by which the user's photos are read. Options, readers and stored results all refer to them."""

from dataclasses import dataclass

#: Labels that mean no label, unless the user keeps them.
NO_LABEL_WORDS = ("-1", "none", "unknown")


@dataclass(frozen=True)
class PhotoRules:
    """The choices that decide which photos are scored. A baseline stores them, and is gated under its own."""

    #: "near", or "exact" if only photos with the same pixels are copies.
    copies: str = "near"
    #: Those of `NO_LABEL_WORDS` that are classes.
    kept_labels: tuple[str, ...] = ()
    #: 1 for releases up to 0.3, in which a sample thins every class, a query's copy stays in the gallery, and any
    #: folder in a split is a class.
    version: int = 2


RULES_OF_0_3 = PhotoRules("exact", NO_LABEL_WORDS, version=1)
