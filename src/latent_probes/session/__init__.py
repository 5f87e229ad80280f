"""The pytest side of a run: from collected tests to a plan, and from results to test outcomes.

Every pytest run imports this module, `ini` and `pytest_internals`. The rest is imported once a probe is involved.
"""

#: Every fixture of this plugin depends on this one, so a test uses the plugin exactly when it requests it.
SESSION_FIXTURE = "latent_probes_session"
#: The attribute of a test report, and the key of an xdist worker's input, that carry our data between processes.
PAYLOAD = "latent_probes"
#: The name under which the `Reporter` plugin is registered.
REPORTER = "latent-probes-report"
