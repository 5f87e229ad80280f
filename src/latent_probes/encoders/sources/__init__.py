"""Each module holds a `Source`, which the registry finds, and imports torch only to build a model."""
