"""Loading and running models, for each library and file format. Imported only at a cache miss."""
