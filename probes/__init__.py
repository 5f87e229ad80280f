"""The study's claims and the built-in probes, one module for each experiment."""
