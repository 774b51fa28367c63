"""The settings of a study: typed sections, and their conversion from and to TOML."""
