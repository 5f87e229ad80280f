"""The sizes past which input is refused. Each lies well above real use."""

MOST_TRIALS = 100_000
MOST_SEARCH_IMAGES = 100_000
LARGEST_RESULTS_FILE = 500 * 10**6
DEEPEST_RESULTS_FILE = 32
#: The trials of each probe in a run that others are gated against. They catch a fall of 0.1 in a score.
GATE_TRIALS = 128
