"""Running fits and feature extraction: the executor, its local and Dask backends, and the cache."""
