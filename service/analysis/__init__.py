"""What the service asks of the compiler, and the processes that answer."""
