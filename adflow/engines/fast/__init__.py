"""The default engine, in PyTorch."""
