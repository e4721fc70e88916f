"""In what order, and by which workers, a kernel computes its elements."""
