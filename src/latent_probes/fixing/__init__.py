"""`latent-probes fix`: fitting a linear map on an encoder's vectors, and proving it on data that it did not see."""
