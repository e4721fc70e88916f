"""Groups of ops become dispatches, each of which will be one kernel."""
