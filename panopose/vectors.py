"""Points, directions and colours as tuples of three, which compiled code keeps in registers."""

import math

import numpy as np

from panopose.jit import routine

Triple = tuple[float, float, float]
ZERO = (0.0, 0.0, 0.0)


@routine
def triple(array: np.ndarray) -> Triple:
    return np.float64(array[0]), np.float64(array[1]), np.float64(array[2])


@routine
def put(array: np.ndarray, a: Triple) -> None:
    array[0], array[1], array[2] = a


@routine
def dot(a: Triple, b: Triple) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@routine
def cross(a: Triple, b: Triple) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@routine
def times(a: Triple, b: Triple) -> Triple:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@routine
def scaled(a: Triple, factor: float) -> Triple:
    return a[0] * factor, a[1] * factor, a[2] * factor


@routine
def plus(a: Triple, b: Triple, factor: float) -> Triple:
    """`a + factor b`."""
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@routine
def unit(a: Triple) -> Triple:
    return scaled(a, 1 / math.sqrt(dot(a, a) + 1e-30))


@routine
def turned(R: np.ndarray, a: Triple) -> Triple:
    return (
        R[0, 0] * a[0] + R[0, 1] * a[1] + R[0, 2] * a[2],
        R[1, 0] * a[0] + R[1, 1] * a[1] + R[1, 2] * a[2],
        R[2, 0] * a[0] + R[2, 1] * a[1] + R[2, 2] * a[2],
    )


@routine
def around(normal: Triple, a: Triple) -> Triple:
    """`a` in axes whose z is `normal` (Duff et al., 2017), with their seam away from level and upright surfaces."""
    x, y, z = normal
    sign = 1.0 if z > -0.6 else -1.0
    k = -1 / (sign + z)
    first, second = (1 + sign * x * x * k, sign * x * y * k, -sign * x), (x * y * k, sign + y * y * k, -y)
    return plus(plus(scaled(normal, a[2]), first, a[0]), second, a[1])
