"""The life of a job: it is accepted, handed to a search process, and recorded as it runs."""
