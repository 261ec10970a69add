"""The ways of installing."""
