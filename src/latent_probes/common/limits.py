"""Limits on input, each well above real use, and the size of a gate's sample."""

MAX_TRIALS = 100_000
MAX_SEARCH_IMAGES = 100_000
MAX_RESULTS_BYTES = 500 * 10**6
MAX_RESULTS_DEPTH = 32

#: Trials for each probe in a baseline or a gate. This many detect a fall of 0.1 in a score.
GATE_TRIALS = 128
#: With fewer trials, a fault on a third of all stimuli would go unseen more than 5% of the time.
MIN_TRIALS = 8
