"""One adapter for each model library. Imported only when weights have to be loaded."""
