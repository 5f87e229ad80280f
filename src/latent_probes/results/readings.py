"""What a cell of the results is made of: its figures, their values in each trial, and the photos that it ran on."""

from __future__ import annotations

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, SerializerFunctionWrapHandler, model_serializer

from latent_probes.common.limits import MOST_TRIALS
from latent_probes.common.photo_rules import RULES_OF_0_3, PhotoRules

Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]
#: A value, and the weight that it has in its figure.
Weighted: TypeAlias = tuple[Share, Annotated[float, Field(ge=0)]]


class Record(BaseModel):
    """Keys that this release does not know are kept."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False, validate_by_name=True, defer_build=True)


class TrialValues(Record):
    index: int = Field(ge=0, lt=MOST_TRIALS)
    digest: str
    label: str = ""
    #: The value of the first figure, the score.
    rate: Share
    margin: float = Field(ge=-1, le=1)
    share: Share | None = None
    #: Its weight in the score. None where trials weigh alike, and in the files of release 0.2.
    weight: float | None = Field(default=None, ge=0)
    #: The other figures, by name.
    figures: dict[str, Weighted] = {}
    #: The score's part in each class, in an order that the pixels decide.
    classes: dict[str, Weighted] = {}

    @model_serializer(mode="wrap")
    def _without_what_is_empty(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        optional = ("weight", "figures", "classes")
        return {key: value for key, value in dump(self).items() if key not in optional or value not in (None, {})}


class Loss(Record):
    """How the same queries did under other conditions, and how much is lost against that."""

    conditions: str
    before: Share
    value: float
    interval: tuple[float, float]
    #: Where the verdict is on the loss, what its whole interval must be under to pass.
    allowed: float | None = None


class Reading(Record):
    """One figure of one cell, as the reader is shown it."""

    name: str
    label: str
    value: Share
    interval: tuple[float, float] | None = None
    direction: Literal["higher", "lower"] = "higher"
    #: What a pass must clear. Only the score has one.
    bar: float | None = None
    #: What ties between trials multiply the variance of a difference by.
    inflation: float = Field(default=1.0, ge=1)
    loss: Loss | None = None


class StoredRules(Record):
    """The fields of `PhotoRules`."""

    copies: Literal["near", "exact"]
    kept_labels: list[str]
    version: int


class PhotoSet(Record):
    """The user's photos that a cell ran on, by the digests of their pixels, so that a later run can find them."""

    #: How many there were to choose from.
    total: int
    #: Each one's label. `queries` is for a gallery, and `trials` for photos that were cut into trials.
    photos: dict[str, str] = {}
    queries: dict[str, str] = {}
    trials: list[list[str]] = []
    #: A number for each group of several photos, and where each photo was found, in words that hold no file name.
    groups: dict[str, int] = {}
    places: dict[str, str] = {}
    #: The classes whose photos were all lost since an earlier baseline.
    lost_labels: list[str] = []
    #: The numbers of the groups that copies made of several.
    joined: list[int] = []
    #: None in the files of release 0.3.
    rules: StoredRules | None = None

    @property
    def photo_rules(self) -> PhotoRules:
        rules = self.rules
        return PhotoRules(rules.copies, tuple(rules.kept_labels), rules.version) if rules else RULES_OF_0_3


class StoredRanking(Record):
    """One query's `Ranking`. Photos are numbered by the order of their digests in the `PhotoSet`."""

    query: str
    #: A digest of what else its answer depends on, such as the level of a change.
    terms: str
    matches: list[NonNegativeInt]
    rivals: list[NonNegativeInt]
    ahead: list[NonNegativeInt]


class LostPhotos(Record):
    """The baseline's photos that were removed, edited, or given another label or group."""

    count: int
    of: int
    #: The first few.
    places: list[str]
    #: Why the rest could not be compared. Empty if they were.
    obstacle: str = ""
