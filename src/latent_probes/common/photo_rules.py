"""The rules that decide which of the user's photos are scored. Options, readers and stored results share them."""

from dataclasses import dataclass

_FIRST_NO_LABEL_WORDS = ("-1", "none", "unknown")
#: Labels that mark a photo as unlabelled, unless `--probe-keep-label` makes one a class.
NO_LABEL_WORDS = (*_FIRST_NO_LABEL_WORDS, "unlabeled", "unlabelled", "?", "-", "--", ".")


@dataclass(frozen=True)
class PhotoRules:
    """A baseline stores its rules, and later runs apply those rules when they are compared with it."""

    #: "near" if resized, recompressed and augmented copies count as one photo; "exact" if only equal pixels do.
    copies: str = "near"
    #: The words of `NO_LABEL_WORDS` that are real classes.
    kept_labels: tuple[str, ...] = ()
    #: In version 1, of releases up to 0.3, a sample thins every class, a query's copy stays in the gallery, and any
    #: folder in a split is a class. Before version 3, a doubtful layout gets only a warning, no split is inferred,
    #: masks are photos, and fewer words mark a missing value.
    version: int = 3

    @property
    def no_label_words(self) -> set[str]:
        return set(NO_LABEL_WORDS if self.version > 2 else _FIRST_NO_LABEL_WORDS) - set(self.kept_labels)

    @property
    def no_group_words(self) -> set[str]:
        return self.no_label_words | {"missing"} if self.version > 2 else set()


RULES_OF_0_3 = PhotoRules("exact", _FIRST_NO_LABEL_WORDS, version=1)
