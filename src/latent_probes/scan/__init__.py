"""The scan for biases that nobody asked about. It reads the vectors of the plain search, and embeds nothing."""
