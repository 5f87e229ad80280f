"""Renderers. They read saved results and nothing else."""
