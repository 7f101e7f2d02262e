"""What differs between targets. `table.py` lists them, and each folder has the same parts under the same names."""
