"""Arithmetic on vectors, patches and tokens. It knows nothing of encoders, probes or files."""
