"""From a YAML file to a typed, checked Plan."""
