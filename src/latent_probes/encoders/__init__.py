"""From a model's name to cached vectors.

`loading.load` parses a SPEC (`grammar`) and hands it to one of the `sources`, which finds the model's files without
importing torch. `checkpoint` turns those files into a cache key and a `CachedEncoder`. Its `engine` answers from the
`cache` where it can, and otherwise loads one of the `backends` and runs it in batches.
"""
