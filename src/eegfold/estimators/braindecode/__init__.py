"""The architectures and pretrained encoders of braindecode, as models."""
