"""Small utilities and constants that any layer may import."""
