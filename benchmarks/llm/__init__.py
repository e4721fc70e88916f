"""Text generation: its speed beside other engines, and its quality."""
