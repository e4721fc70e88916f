"""The command line. Each module here but `main` is the command of its name."""
