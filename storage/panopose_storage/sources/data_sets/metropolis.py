"""Mapillary Metropolis: the scenes that the tables in `{train,val,test}/` describe. Files are named from the root.

A scene is its `CAM_EQUIRECTANGULAR` images in the order of `next_sample`, posed by `ego_pose × calibrated_sensor`.
Depth is four perspective crops of z, in 16 bits of 1/256 m. Each of their points goes into the panorama as a range.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import PurePosixPath
from typing import Any, NoReturn

import numpy as np
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Pinhole
from panopose.geometry.pose import invert, transform
from panopose_storage.files import Entry, digest, list_folder, reading, shown
from panopose_storage.sources.folder import ImageFolder, named, panoramas_of
from panopose_storage.sources.images import read_levels
from panopose_storage.sources.lens import has_shape, pinhole
from panopose_storage.sources.record import Found, Frame, Listing, Side, scatter
from panopose_storage.trajectory import poses_of

COPY_AGAIN = "Copy the table from the data set's download again."
_SPLITS: dict[str, Side] = {"train": "train", "val": "validation", "test": "test"}
_TABLES = ("scene", "sample", "sample_data", "calibrated_sensor", "sensor")
_PANORAMA = "CAM_EQUIRECTANGULAR"
_CROPS = ("DEPTH_FRONT", "DEPTH_LEFT", "DEPTH_RIGHT", "DEPTH_BACK")


def is_metropolis(entry: Entry, inside: list[Entry]) -> bool:
    """The root, or one split's folder."""
    return bool(_split_folders(entry, inside))


def open_metropolis(entry: Entry, inside: list[Entry], name: str, _: object) -> Found:
    """A damaged table is an error. A scene whose images cannot be used is skipped."""
    found, files = Found(), _Files()
    for folder in _split_folders(entry, inside):
        split = _Split(folder, files)
        for scene, samples in split.scenes():
            title = f"{name if folder == entry.path else f'{name}/{folder.name}'}/{scene}"
            poses, crops = split.poses(samples), [split.crops(sample) for sample in samples]
            images = [split.file(split.panorama(sample)) for sample in samples]
            try:
                found.sequences.append(split.sequence(title, scene, images, poses, crops))
            except PanoPoseError as error:
                found.skipped.append((title, str(error)))
    return found


def _split_folders(entry: Entry, inside: list[Entry]) -> list[UPath]:
    if named(inside, "sample_data.json"):
        return [entry.path]
    folders = (child.path for child in inside if child.is_folder and child.path.name in _SPLITS)
    return [folder for folder in folders if (folder / "sample_data.json").exists()]


@dataclass(frozen=True, eq=False)
class _Record:
    """A row of a JSON table. Records name each other by token."""

    path: UPath
    values: dict[str, Any]

    @property
    def token(self) -> str:
        return self.values["token"]

    def text(self, key: str) -> str:
        value = self.values.get(key)
        return value if isinstance(value, str) and value else self.refuse(f"has no text `{key}`")

    def numbers(self, key: str, *shape: int) -> np.ndarray:
        try:
            values = np.array(self.values.get(key), float)
        except (TypeError, ValueError):
            values = np.array(np.nan)
        if values.shape != shape or not np.isfinite(values).all():
            self.refuse(f"has no `{key}` of {'×'.join(map(str, shape or (1,)))} finite numbers")
        return values

    def follow(self, key: str, table: "_Table") -> "_Record":
        token = self.text(key)
        return table.records.get(token) or self.refuse(f"has the `{key}` {token!r}, which {table.path.name} lacks")

    def refuse(self, cause: str) -> NoReturn:
        raise PanoPoseError(f"{shown(self.path)}: the record {self.token!r} {cause}. {COPY_AGAIN}")


@dataclass(frozen=True)
class _Table:
    path: UPath
    records: dict[str, _Record]

    def chain(self, record: _Record, key: str) -> Iterator[_Record]:
        """`record`, and each that `key` leads to until it is empty."""
        seen = {record.token}
        yield record
        while record.values.get(key, "absent") not in ("", None):
            following = record.follow(key, self)
            if following.token in seen:
                record.refuse(f"has the `{key}` {following.token!r}, which closes a cycle")
            seen.add(following.token)
            yield (record := following)


def _read_token_table(path: UPath) -> _Table:
    with reading(path):
        data = path.read_bytes()
    try:
        rows = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise PanoPoseError(f"{shown(path)}: it is not valid JSON ({error}). {COPY_AGAIN}") from None
    if not isinstance(rows, list):
        raise PanoPoseError(f"{shown(path)}: it is not a list of records. {COPY_AGAIN}")
    records: dict[str, _Record] = {}
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, dict) or not isinstance(row.get("token"), str):
            raise PanoPoseError(f"{shown(path)}: record {number} has no `token`. {COPY_AGAIN}")
        if (record := records.setdefault(row["token"], _Record(path, row))).values != row:
            record.refuse("shares its token with another")
    return _Table(path, records)


@dataclass(frozen=True)
class _Crop:
    """A perspective image of z-depth."""

    file: str
    intrinsics: tuple[float, float, float, float]
    size: tuple[int, int] | None
    """That for which the intrinsics hold, if the table tells."""
    T_panorama_crop: np.ndarray

    def points(self, root: UPath) -> np.ndarray:
        """Those with a depth, (n, 3), in the panorama's frame."""
        z_depth = read_levels(root / self.file, 16) / 256
        y, x = np.nonzero(z_depth)
        rays = self._camera(root, (z_depth.shape[1], z_depth.shape[0])).unproject(np.column_stack([x, y]) + 0.5)
        return transform(self.T_panorama_crop, rays * (z_depth[y, x] / rays[:, 2])[:, None])

    def _camera(self, root: UPath, size: tuple[int, int]) -> Pinhole:
        camera = pinhole(self.size or size, self.intrinsics)
        if not has_shape(size, camera):
            raise PanoPoseError(f"{shown(root / self.file)}: it is not the shape that its record gives. Copy it again.")
        return camera.resized(*size)


@dataclass(frozen=True)
class _Scene(ImageFolder):
    place: str = ""
    """`SPLIT/SCENE`, which is no folder but can be given as a source."""
    crops: list[list[_Crop]] = field(default_factory=list)

    @property
    def location(self) -> str:
        return f"{super().location}/{self.place}"

    def names(self) -> list[str]:
        return [f"{index:06d}_{name}" for index, name in enumerate(super().names())]

    def frames(self, width: int, start: int = 0, stop: int | None = None) -> Iterator[Frame]:
        """The files' names have no order, and a store's split needs names that have."""
        return (replace(one, name=f"{one.index:06d}_{one.name}") for one in super().frames(width, start, stop))

    def true_range(self, index: int, width: int) -> np.ndarray | None:
        if not self.crops[index]:
            return None
        camera, points = self.camera.resized(width), np.vstack([crop.points(self.root) for crop in self.crops[index]])
        return scatter(camera.project(points)[0], np.linalg.norm(points, axis=1), camera)


class _Files:
    """Lists each folder once, where asking for each file would be a request of its own."""

    def __init__(self) -> None:
        self._folders: dict[UPath, dict[str, Entry]] = {}

    def find(self, path: UPath) -> Entry | None:
        if (folder := path.parent) not in self._folders:
            self._folders[folder] = {one.path.name: one for one in list_folder(folder)} if folder.is_dir() else {}
        return self._folders[folder].get(path.name)


class _Split:
    def __init__(self, folder: UPath, files: _Files) -> None:
        self._folder, self._root, self._files = folder, folder.parent, files
        self._tables = {name: _read_token_table(folder / f"{name}.json") for name in _TABLES}
        ego = _read_token_table(folder / "ego_pose.json") if files.find(folder / "ego_pose.json") else None
        self._ego = ego if ego and ego.records else None
        self._rigid = cache(_rigid)  # five rows share each pose
        self._data: dict[str, dict[str, _Record]] = defaultdict(dict)
        for data in self._tables["sample_data"].records.values():
            channel = self._sensor(data).follow("sensor_token", self._tables["sensor"]).text("channel")
            self._data[data.follow("sample_token", self._tables["sample"]).token][channel] = data

    def scenes(self) -> Iterator[tuple[str, list[_Record]]]:
        """Each by its name, or by its token where names repeat."""
        scenes, samples = self._tables["scene"].records.values(), self._tables["sample"]
        names = [str(scene.values.get("name") or scene.token).replace("/", "_") for scene in scenes]
        counts = Counter(names)
        for scene, name in zip(scenes, names, strict=True):
            first = scene.follow("first_sample_token", samples)
            yield name if counts[name] == 1 else scene.token, list(samples.chain(first, "next_sample"))

    def panorama(self, sample: _Record) -> _Record:
        return self._data[sample.token].get(_PANORAMA) or sample.refuse(f"has no {_PANORAMA} in sample_data.json")

    def file(self, data: _Record) -> str:
        path = PurePosixPath(data.text("filename").replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts:
            data.refuse("has a `filename` outside the data set")
        return str(path)

    def poses(self, samples: list[_Record]) -> np.ndarray | None:
        return np.stack([self._pose(self.panorama(sample)) for sample in samples]) if self._ego else None

    def crops(self, sample: _Record) -> list[_Crop]:
        """Those that are on disk, since depth is a download of its own."""
        records = (data for channel in _CROPS if (data := self._data[sample.token].get(channel)))
        present = (data for data in records if self._files.find(self._root / self.file(data)))
        return [self._crop(data, self.panorama(sample)) for data in present]

    def sequence(
        self, name: str, scene: str, images: list[str], poses: np.ndarray | None, crops: list[list[_Crop]]
    ) -> _Scene:
        sequence = panoramas_of(self._root, name, [self._entry(self._root / image) for image in images], [])
        read = [self._root / crop.file for own in crops for crop in own]
        read += [table.path for table in (*self._tables.values(), self._ego) if table]
        sequence = replace(
            sequence,
            truth=None if poses is None else poses.copy,
            listing=self._listing(has_truth=poses is not None or any(crops)),
            has_sparse_range=True,
            is_unbroken=True,  # frames 6 m apart look like cuts
            stamp=digest(sequence.stamp, [self._entry(path).stamp for path in read]),
        )
        return _Scene(**vars(sequence), place=f"{self._folder.name}/{scene}", crops=crops)

    def _listing(self, *, has_truth: bool) -> Listing | None:
        if (side := _SPLITS.get(self._folder.name)) == "test" and not has_truth:
            return Listing("Metropolis", "unused", "This test split has no truth to score against.")
        return Listing("Metropolis", side, is_pooled=True) if side else None

    def _entry(self, path: UPath) -> Entry:
        if not (entry := self._files.find(path)):
            raise PanoPoseError(f"{shown(path)}: the tables name this file, and it is missing. Copy it again.")
        return entry

    def _sensor(self, data: _Record) -> _Record:
        return data.follow("calibrated_sensor_token", self._tables["calibrated_sensor"])

    def _pose(self, data: _Record) -> np.ndarray:
        """`T_world_sensor`, or `T_vehicle_sensor` in a split without poses."""
        T_vehicle_sensor = self._rigid(self._sensor(data))
        T_world_vehicle = self._rigid(data.follow("ego_pose_token", self._ego)) if self._ego else np.eye(4)
        return T_world_vehicle @ T_vehicle_sensor

    def _crop(self, data: _Record, panorama: _Record) -> _Crop:
        (fx, _, cx), (_, fy, cy), _ = self._sensor(data).numbers("camera_intrinsic", 3, 3).tolist()
        if min(fx, fy) <= 0:
            self._sensor(data).refuse("has a focal length that is not positive")
        is_sized = data.values.get("width") and data.values.get("height")
        size = (int(data.numbers("width")), int(data.numbers("height"))) if is_sized else None
        return _Crop(self.file(data), (fx, fy, cx, cy), size, invert(self._pose(panorama)) @ self._pose(data))


def _rigid(record: _Record) -> np.ndarray:
    xyzw = np.roll(record.numbers("rotation", 4), -1)
    if abs(np.linalg.norm(xyzw) - 1) > 0.01:
        record.refuse("has a `rotation` that is not a unit quaternion")
    return poses_of(record.path, record.numbers("translation", 3)[None], xyzw[None], COPY_AGAIN)[0]
