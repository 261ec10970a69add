"""All that differs between operating systems: changes to the disk, locks, processes, identity.

Where the difference is more than a line, a module here takes it from its namesake in `linux/` or `windows/`.
Those begin by asserting their system, which tells mypy when to check them.
"""
