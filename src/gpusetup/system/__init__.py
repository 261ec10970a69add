"""All that differs between operating systems: changes to the disk, locks, processes, identity."""
