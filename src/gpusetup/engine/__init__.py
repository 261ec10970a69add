"""Decide what must change, and change it so that it can be undone."""
