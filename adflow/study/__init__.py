"""A study: its scans, with their ratings, labels, visits and measures."""
