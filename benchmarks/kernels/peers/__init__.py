"""One module a contender. Each has `VERSION` and `ways(case, threads, ...)`, and lives in its own process."""
