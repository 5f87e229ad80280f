pytest_plugins = ["latent_probes.plugin"]
