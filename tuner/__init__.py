"""Search space, cost model and search; building, checking and timing."""
