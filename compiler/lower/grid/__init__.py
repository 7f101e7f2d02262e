"""The passes for GPUs.

Outside thread loops, every thread of a block takes the same path. So barriers go only there, never under a guard that
depends on the thread, and a buffer that is allocated there is shared. Inside a thread loop everything is private.
"""
