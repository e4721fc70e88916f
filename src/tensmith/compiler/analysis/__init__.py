"""Questions about IR, whose answers change nothing."""
