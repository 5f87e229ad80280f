"""The options: their declarations, their values from flags, files and keywords, and the checked `Settings`."""
