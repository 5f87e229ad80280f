"""The stored format, and what is done with saved results."""
