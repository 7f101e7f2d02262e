"""A study of the search: what it reaches in how long, and what each of its parts is worth."""
