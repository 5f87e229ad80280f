"""`latent-probes fix`: fitting a linear map on an encoder's vectors, and testing it on held-out data."""
