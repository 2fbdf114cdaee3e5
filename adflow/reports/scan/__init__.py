"""The pictures of one scan."""
