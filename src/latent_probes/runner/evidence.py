"""Turning a scored trial into evidence, without giving away the user's images."""

from __future__ import annotations

from dataclasses import dataclass

from latent_probes.measures.measure import Scored
from latent_probes.results.pictures import add_picture
from latent_probes.results.records import Example, Panel
from latent_probes.stimuli.trials import Episode, Trial


@dataclass
class Evidence:
    pictures: dict[str, str]
    show_private: bool = False

    def _shown(self, trial: Trial, index: int) -> bool:
        return self.show_private or not trial.stimuli[index].private

    def name(self, trial: Trial, index: int) -> str:
        if self._shown(trial, index):
            return trial.stimuli[index].name
        label = trial.labels[index] if isinstance(trial, Episode) else ""
        return f"your image {index + 1}" + (f", {label}" if label else "")

    def label(self, trial: Trial) -> str:
        """The first and last image, which between them show what a grid varies."""
        last = len(trial.stimuli) - 1
        return f"{self.name(trial, 0)} to {self.name(trial, last)}"

    def example(self, trial: Trial, scored: Scored, prefix: str = "") -> Example:
        panels = []
        for role, content in scored.panels:
            if isinstance(content, int):
                shown = self._shown(trial, content)
                picture = add_picture(self.pictures, trial.stimuli[content].draw()) if shown else None
                panels.append(Panel(role=role, label=self.name(trial, content), picture=picture))
            else:  # a picture that the measure made shows something of the images that it was made from
                shown = all(self._shown(trial, index) for index in range(len(trial.stimuli)))
                panels.append(
                    Panel(role=role, label="", picture=add_picture(self.pictures, content) if shown else None)
                )
        return Example(caption=prefix + scored.caption, panels=panels)
