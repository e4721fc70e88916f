"""The schedules that need instructions which only CUDA offers."""
