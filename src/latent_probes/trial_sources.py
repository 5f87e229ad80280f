"""Where a probe's trials come from: a seeded sampler, a fixed list, or the user's photos."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

from latent_probes.data.manifest import Manifest
from latent_probes.stimuli.sampler import Sampler
from latent_probes.stimuli.trials import Trial

#: A baseline's trials, with None for each that has lost a photo, and the ids of the lost photos.
RestoredTrials: TypeAlias = tuple[Sequence[Trial | None], set[str]]


class TrialSource(ABC):
    """All that the runner needs to know about a probe's trials. The defaults suit trials that use no photos."""

    #: The option that sets how many trials are run. None if all of them always are.
    count_option: ClassVar[Literal["trials", "photo_trials"] | None]
    #: It gets at least this many trials, unless the user or a baseline sets the number.
    min_default_count: ClassVar[int] = 0
    #: How many trials exist, if that is fixed.
    size: int | None = None
    #: Whether it can use unlabelled photos. Beside such a probe, one that needs labels is n/a rather than an error.
    takes_unlabelled: ClassVar[bool] = False

    @abstractmethod
    def sample(self, seed: int, count: int) -> Sequence[Trial]:
        """The first `count` trials, or fewer if the data runs out."""

    def restore(self, manifest: Manifest, seed: int) -> RestoredTrials | None:
        """A baseline's trials, made from today's photos. None if the seed alone gives the same trials again."""
        return None

    def notes(self, seed: int, count: int) -> Sequence[str]:
        """What the user should know about how their data was read."""
        return []

    def count_photos(self) -> int:
        """How many photos there are to choose from."""
        return 0

    def count_gallery_photos(self, trials: Sequence[Trial]) -> int:
        """How many photos of these trials are in a gallery split, on which the model may have been trained."""
        return 0

    @property
    def on_photos(self) -> bool:
        return self.count_option == "photo_trials"


@dataclass(frozen=True)
class DrawnTrials(TrialSource):
    """An endless stream of trials, each of which depends only on the seed and its index."""

    make: Callable[[Sampler], Trial]
    #: Probes with the same key draw the same random numbers.
    sampler_key: str

    count_option = "trials"

    def draw(self, seed: int | str, index: int) -> Trial:
        return self.make(Sampler(seed, self.sampler_key, index))

    def sample(self, seed: int, count: int) -> list[Trial]:
        return [self.draw(seed, index) for index in range(count)]


class ListedTrials(TrialSource):
    """A fixed list, which is always run whole."""

    count_option = None

    def __init__(self, listed: Sequence[Any], as_trial: Callable[[Any], Trial]) -> None:
        self._listed, self._as_trial, self.size = listed, as_trial, len(listed)

    def sample(self, seed: int, count: int) -> list[Trial]:
        return [self._as_trial(trial) for trial in self._listed]


class PhotoTrials(TrialSource):
    """The base class of trials that are made from the user's files."""

    count_option = "photo_trials"
