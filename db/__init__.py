"""Tables, migrations and queries. The database is the truth about jobs, trials and kernels."""
