"""The format of `results.json`, and reading, writing, merging and accepting results."""
