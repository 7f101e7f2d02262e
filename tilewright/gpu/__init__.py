"""Running bundles on GPUs. Each driver needs its own optional package, and is imported only when it is asked for."""
