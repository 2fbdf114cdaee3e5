"""What earlier runs left in a folder: their options, and whether their results still hold."""
