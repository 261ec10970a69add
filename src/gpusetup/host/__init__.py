"""Facts about a machine. Nothing here changes it."""
