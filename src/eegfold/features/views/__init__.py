"""The label-free views of the segments of trials, from which the model `auto` decodes."""
