"""The `tramai` command. It is an application on top of all three packages, and has no Python API."""
