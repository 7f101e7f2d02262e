"""The data that every part of the compiler shares."""
