"""The functions that every server has. They are loaded by path, exactly as those that an operator adds."""
