"""Asking an encoder a question: stimuli, encoder and measure put together. Knows nothing of pytest."""
