"""Loading models, and the cache in front of them."""
