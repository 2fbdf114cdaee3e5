"""The commands: arguments in, frozen settings out."""
