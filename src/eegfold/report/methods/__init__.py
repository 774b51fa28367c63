"""The methods text, generated from the settings and the record of a run."""
