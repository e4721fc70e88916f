"""Schedules for GPUs: how a dispatch is shared out among workgroups and their threads."""
