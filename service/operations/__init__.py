"""Everything that a user can ask of the service, as plain methods that know nothing of HTTP.

`table.py` gives each a path. `service.api` serves them there, and `service.local` calls them directly. Their parameters
are annotated with their limits, which both check, and their docstrings appear in the OpenAPI document.
"""
