"""Decisions made from results. `judge.judge` is the only function that says whether a run passes."""
