"""The results of a run, in memory and in a result directory."""
