"""The ways in which a file of true poses may be meant, and the setting `data.pose_convention` that selects one."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property
from itertools import permutations, product

import numpy as np

from panopose.geometry.pose import invert, pose_from

_DIRECTIONS = {"r": "right", "l": "left", "d": "down", "u": "up", "f": "forward", "b": "back"}
_VECTORS = {"r": (1, 0, 0), "l": (-1, 0, 0), "d": (0, 1, 0), "u": (0, -1, 0), "f": (0, 0, 1), "b": (0, 0, -1)}
_AXES = ["".join(letters) for pairs in permutations(("rl", "du", "fb")) for letters in product(*pairs)]
_OUR_AXES = "rdf"
_NAMED_AXES = {"rub": "opengl", "flu": "ros", "ruf": "unity", "fru": "unreal"}
_INVERSIONS = {"inverted": "world to camera", "inverted-rotation": "world-to-camera rotations with camera centres"}
_MIRROR = np.diag([1.0, -1.0, 1.0])

STANDARD, IGNORE = "standard", "ignore"


@dataclass(frozen=True)
class Convention:
    """The default is ours: camera to world, with x right, y down and z forward."""

    inversion: str = ""
    axes: str = _OUR_AXES
    """Where the file's camera axes x, y and z point. Left-handed ones go with a left-handed world."""
    w_first: bool = False

    @property
    def name(self) -> str:
        axes = _NAMED_AXES.get(self.axes, self.axes) if self.axes != _OUR_AXES else ""
        return "+".join(filter(None, [self.inversion, axes, "wxyz" * self.w_first])) or STANDARD

    @property
    def meaning(self) -> str:
        axes = ", ".join(f"{axis} {_DIRECTIONS[letter]}" for axis, letter in zip("xyz", self.axes, strict=True))
        parts = [_INVERSIONS.get(self.inversion, "camera to world"), f"camera axes {axes}"]
        parts += ["a mirrored, left-handed world"] * self._is_mirrored + ["quaternions with w first"] * self.w_first
        return "; ".join(parts)

    @property
    def rarity(self) -> int:
        """Orders conventions that fit equally well."""
        axes = 0 if self.axes == _OUR_AXES else (2 if self.axes in _NAMED_AXES else 5) + self._is_mirrored
        return axes + ["", *_INVERSIONS].index(self.inversion) + 2 * self.w_first

    def to_ours(self, poses: np.ndarray) -> np.ndarray:
        """`T_world_camera` (n, 4, 4) from poses that were read as if they were that."""
        if self == Convention():
            return poses
        R, t = _with_w_first(poses[:, :3, :3]) if self.w_first else poses[:, :3, :3], poses[:, :3, 3]
        if self.inversion:
            R, t = R.mT, invert(pose_from(R, t))[:, :3, 3] if self.inversion == "inverted" else t
        world = _MIRROR if self._is_mirrored else np.eye(3)
        return pose_from(world @ R @ self._theirs_from_ours, t @ world)

    @cached_property
    def _theirs_from_ours(self) -> np.ndarray:
        return np.array([_VECTORS[letter] for letter in self.axes], float)

    @cached_property
    def _is_mirrored(self) -> bool:
        return bool(np.linalg.det(self._theirs_from_ours) < 0)


@cache
def all_conventions() -> tuple[Convention, ...]:
    """The commonest first."""
    found = (Convention(*parts) for parts in product(("", *_INVERSIONS), _AXES, (False, True)))
    return tuple(sorted(found, key=lambda convention: convention.rarity))


def parse_convention(text: str) -> Convention | None:
    """None stands for poses that are to be ignored."""
    if (text := text.strip().lower()) in (STANDARD, IGNORE):
        return Convention() if text == STANDARD else None
    letters = {name: axes for axes, name in _NAMED_AXES.items()}
    words = [letters.get(word, word) for word in re.split(r"\s*\+\s*", text)]
    inversions, axes = [word for word in words if word in _INVERSIONS], [word for word in words if word in _AXES]
    if len(inversions[:1]) + len(axes[:1]) + ("wxyz" in words) != len(words):
        raise ValueError(
            f"{text!r} is not a pose convention. Write {STANDARD} or {IGNORE}, or join with + any of: inverted or "
            f"inverted-rotation; wxyz; {', '.join(letters)} or three letters such as rub (x right, y up, z back)"
        )
    return Convention("".join(inversions), "".join(axes) or _OUR_AXES, "wxyz" in words)


def parse_rules(setting: str) -> list[tuple[str, Convention | None]]:
    """The folder and the convention of each `[FOLDER:]CONVENTION`. Commas separate them."""
    rules = (rule.rpartition(":") for rule in setting.split(","))
    return [(folder.strip().removeprefix("./").strip("/"), parse_convention(name)) for folder, _, name in rules]


def convention_at(setting: str, location: str) -> Convention | None:
    """The last rule that names a folder of `location` holds, or else the last that names none."""
    rules = sorted(parse_rules(setting), key=lambda rule: bool(rule[0]))
    return [Convention(), *(convention for folder, convention in rules if lies_in(location, folder))][-1]


def lies_in(location: str, folder: str) -> bool:
    """`folder` is one or more consecutive parts of a path, and may have wildcards."""
    return not folder or fnmatchcase(f"/{location}/", f"*/{folder}/*")


def _with_w_first(R: np.ndarray) -> np.ndarray:
    from scipy.spatial.transform import Rotation

    return Rotation.from_quat(Rotation.from_matrix(R).as_quat(), scalar_first=True).as_matrix()
