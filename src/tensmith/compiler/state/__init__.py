"""What a model keeps from one call to the next. All of it ends up in mutable globals."""
