"""From generated source to a bundle."""
