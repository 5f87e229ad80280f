"""The options: each one declared, as it was given, and checked into settings."""
