"""The extern functions that every server has. They are loaded by path, exactly like those that a user registers.

A C file's text is part of the key of each kernel that calls it, so even a changed comment hides the stored kernels.
"""
