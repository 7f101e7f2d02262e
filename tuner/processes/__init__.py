"""Child processes that never outlive their owner: commands, and Python functions called in another process."""
