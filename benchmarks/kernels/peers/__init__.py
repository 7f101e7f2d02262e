"""One module a contender. Each has `VERSION` and `ways(case, threads, ...)`, and is imported only in its own process."""
