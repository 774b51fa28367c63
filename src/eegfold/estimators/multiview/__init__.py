"""The default model, `auto`: one linear model per view of the data, stacked by grouped validation."""
