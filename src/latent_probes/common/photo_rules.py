"""The rules that decide which of the user's photos are scored. Options, readers and stored results share them."""

from dataclasses import dataclass

#: Labels that mark a photo as unlabelled, unless `--probe-keep-label` makes one a class.
NO_LABEL_WORDS = ("-1", "none", "unknown")


@dataclass(frozen=True)
class PhotoRules:
    """A baseline stores its rules, and later runs apply those rules when they are compared with it."""

    #: "near" if resized, recompressed and augmented copies count as one photo; "exact" if only equal pixels do.
    copies: str = "near"
    #: The words of `NO_LABEL_WORDS` that are real classes.
    kept_labels: tuple[str, ...] = ()
    #: 1 for releases up to 0.3, in which a sample thins every class, a query's copy stays in the gallery, and any
    #: folder in a split is a class.
    version: int = 2


RULES_OF_0_3 = PhotoRules("exact", NO_LABEL_WORDS, version=1)
