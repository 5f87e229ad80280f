"""The commit and branch that the results were measured on."""

from __future__ import annotations

from latent_probes.common.revision import short_commit
from latent_probes.errors import listed
from latent_probes.reports.section import Output, Section, Text
from latent_probes.results.results import Results


def section(results: Results) -> Section | None:
    run = results.run
    branch = f" on the branch {run.branch}" if run.branch else ""
    if run.merged_commits:
        commits = listed(map(short_commit, run.merged_commits))
        text = Text(f"The merged jobs ran on different commits{branch}: {commits}.")
    elif run.commit:
        text = Text(f"Measured at commit {run.commit}{branch}.", quiet=True, shown_in=Output.MARKDOWN | Output.PAGE)
    else:
        return None
    return Section("revision", "", 1, [text])
