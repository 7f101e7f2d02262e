"""Program and schedule in, source text out."""
