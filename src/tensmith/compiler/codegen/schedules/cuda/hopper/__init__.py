"""What schedules for Hopper are built from.

There, four neighbouring warps form a *warpgroup*, which starts a product of whole tiles and goes on
while it runs. Copies into those tiles run by themselves too, and report to barriers in memory.
"""
