"""The check of a camera's height as the user gives it."""

from panopose.errors import PanoPoseError

MAX_METRES = 40
"""A mast or a low drone is lower. In centimetres, nearly every camera is higher."""


def check_camera_height(metres: float | None) -> None:
    if metres is None or 0 < metres <= MAX_METRES:
        return
    for unit, in_a_metre in ("centimetres", 100), ("millimetres", 1000):
        if MAX_METRES < metres < 10 * in_a_metre:
            raise PanoPoseError(
                f"--camera-height {metres:g}: that is probably {unit}. Give the camera's metres above the ground, "
                f"at most {MAX_METRES}: --camera-height {metres / in_a_metre:g}"
            )
    raise PanoPoseError(f"--camera-height {metres:g}: give the camera's metres above the ground, such as 1.7.")
