"""Activation functions, as formulas for `pointwise`: `pointwise(leaky_relu, x, 0.01)`."""

import math

from compiler.scalars import Operand, Scalar, erf, exp, expm1, log1p, maximum, minimum, sigmoid, tanh, where


def sign(x: Scalar) -> Scalar:
    return where(x > 0, 1, where(x < 0, -1, x))


def relu(x: Scalar) -> Scalar:
    return maximum(x, 0)


def leaky_relu(x: Scalar, slope: Operand) -> Scalar:
    return where(x < 0, x * slope, x)


def thresholded_relu(x: Scalar, threshold: float) -> Scalar:
    return where(x > threshold, x, 0)


def elu(x: Scalar, alpha: float) -> Scalar:
    return where(x < 0, alpha * expm1(x), x)


def celu(x: Scalar, alpha: float) -> Scalar:
    return relu(x) + minimum(0, alpha * expm1(x / alpha))


def selu(x: Scalar, alpha: float, gamma: float) -> Scalar:
    return gamma * where(x > 0, x, alpha * expm1(x))


def hard_sigmoid(x: Scalar, slope: float, offset: float) -> Scalar:
    return maximum(0, minimum(1, slope * x + offset))


def hard_swish(x: Scalar) -> Scalar:
    return x * maximum(0, minimum(1, x * (1 / 6) + 0.5))


def swish(x: Scalar, alpha: float) -> Scalar:
    return x * sigmoid(alpha * x)


def softplus(x: Scalar) -> Scalar:
    """`log(1 + exp(x))`, written so that the exponential cannot overflow."""
    return relu(x) + log1p(exp(-abs(x)))


def softsign(x: Scalar) -> Scalar:
    return x / (1 + abs(x))


def mish(x: Scalar) -> Scalar:
    return x * tanh(softplus(x))


def gelu(x: Scalar) -> Scalar:
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def gelu_by_tanh(x: Scalar) -> Scalar:
    return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def shrink(x: Scalar, threshold: float, bias: float) -> Scalar:
    return where(x < -threshold, x + bias, where(x > threshold, x - bias, 0))
