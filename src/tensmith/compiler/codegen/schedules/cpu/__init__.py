"""The schedules for CPUs."""
