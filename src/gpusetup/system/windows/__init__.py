"""The calls of Windows."""
