"""Compression, search and parity in plain NumPy, sharing no code with the product."""

import numpy as np


def unit(vectors):
    return vectors / np.linalg.norm(vectors.astype(float), axis=1, keepdims=True)


#: By the ending of its column's name.
FORMS = {
    "": lambda vectors: vectors,
    ":128": lambda vectors: vectors[:, :128],
    ":int8": lambda vectors: np.array([np.round(row / abs(row).max() * 127).astype(np.int8) for row in vectors]),
    ":binary": lambda vectors: np.unpackbits(np.packbits(vectors > 0, axis=1), axis=1) * 2.0 - 1,
}


def mean_precision(queries, gallery, query_labels, gallery_labels):
    """mAP, as its mean and deviation over random orders of the photos that tie."""
    cosines, rng, means = (unit(queries) @ unit(gallery).T).round(9), np.random.default_rng(0), []
    for _ in range(20):
        precisions = []
        for row, label in zip(cosines, query_labels, strict=True):
            places = np.flatnonzero(gallery_labels[np.lexsort((rng.random(len(row)), -row))] == label) + 1
            precisions.append(np.mean(np.arange(1, len(places) + 1) / places))
        means.append(np.mean(precisions))
    return np.mean(means), np.std(means)


def nearest(queries, gallery, count):
    return [set(np.argsort(-cosines)[:count]) for cosines in unit(queries) @ unit(gallery).T]
