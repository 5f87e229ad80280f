"""The sizes past which input is refused. Each lies well above real use."""

MOST_TRIALS = 100_000
MOST_SEARCH_IMAGES = 100_000
LARGEST_RESULTS_FILE = 500 * 10**6
DEEPEST_RESULTS_FILE = 32
