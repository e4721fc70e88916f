"""Runs compiled programs: `model` checks the arguments, and `vm` runs the host program."""
