"""Finding scans, reading tables, naming and writing derivatives."""
