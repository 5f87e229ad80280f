"""The pytest side of a run. Imported only once a probe is asked for or collected."""
