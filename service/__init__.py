"""HTTP routes, the life of a job, the dashboard and the command line."""
