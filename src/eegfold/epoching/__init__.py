"""Division of recordings into trials, and of trials into windows."""
