"""The calls of Linux."""
