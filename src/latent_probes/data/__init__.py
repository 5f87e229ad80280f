"""The user's photos: reading them, checking what was read, and sampling galleries and trials from them.

`reading.read_dataset` turns a folder, a file or images in memory into `Table`s, and those into a `PhotoDataset`. The
samplers (`gallery`, `episodes`, `pairs`, `twin_photos`) choose photos from it. A `Manifest` records their choice, so
that a later run can restore the same photos and be compared with a baseline.
"""
