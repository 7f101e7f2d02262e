"""Reverse-mode differentiation, from a program to the program of its vector-Jacobian product.

    Y[i:M, j:N] = sum[k:K](X[i, k] * W[k, j])    gives    dX[i:M, k:K] = sum[j:N](dY[i, j] * W[k, j])

The result is an ordinary program, which is scheduled, checked and stored like any other.
"""

from compiler.gradients.backward import gradient

__all__ = ["gradient"]
