"""What compiles a model and also runs it."""
