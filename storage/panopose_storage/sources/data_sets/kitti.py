"""KITTI's odometry sequences and raw drives. Both have four rectified cameras, and frames named by their number.

Odometry: `sequences/NN/{image_C/, velodyne/, calib.txt, times.txt}` and `poses/NN.txt`.
Raw: `DATE/DRIVE/{image_0C/{data/, timestamps.txt}, oxts/data/, velodyne_points/data/}` and `DATE/calib_*.txt`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Pinhole
from panopose.geometry.pose import invert, nearest_rotation, pose_from
from panopose_storage.files import Entry, describe, digest, list_folder, of_each, shown
from panopose_storage.sources.data_sets.kitti_depth import of_benchmark, of_scans, scans_in
from panopose_storage.sources.folder import ImageFolder, check_several, folder_of, images_among, masks_among, one_size
from panopose_storage.sources.lens import checked_pinhole, has_shape
from panopose_storage.sources.record import Found, Listing
from panopose_storage.tables import is_heading, read_fields, read_labelled, read_table
from panopose_storage.trajectory import read_kitti

CAMERA_HEIGHT = 1.65
PREFERRED = (2, 0, 3, 1)
"""The cameras: left colour, left grey, right colour, right grey."""
COPY_AGAIN = "Copy it from KITTI's download again."
WITH_TRUTH = range(11)
USUAL_TEST = (9, 10)

_CAMERA = re.compile("image_[0-3]")
_RESIZED = "Use KITTI's own frames and calibration, or scale the calibration as the frames were."
_RAW_CAMERA = re.compile("image_0[0-3]")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d{1,9})?", re.ASCII)
_EARTH_RADIUS = 6378137.0
_OXTS_LAYOUT = "lat lon alt roll pitch yaw` and 24 more, as in `oxts/dataformat.txt"


def is_odometry(entry: Entry, inside: list[Entry]) -> bool:
    """A sequence's folder, or one camera's in it."""
    folders = _camera_folders(entry, inside)
    return bool(folders) and _is_sequence(next(iter(folders.values())).parent)


def open_odometry(entry: Entry, inside: list[Entry], name: str, _: object) -> Found:
    folders = _camera_folders(entry, inside)
    drive = next(iter(folders.values())).parent
    footage, calibration = _find_footage(drive, folders), _calibration_file("calib.txt", drive)
    intrinsics, T_camera_reference = _read_projection(calibration, f"P{footage.camera}")
    camera = checked_pinhole(calibration, one_size(footage.frames), intrinsics, _RESIZED)
    clock = _existing(drive / "times.txt")
    seconds = read_table(clock, (1,), "seconds")[:, 0] if clock else None
    times = footage.times(clock, seconds) if clock and seconds is not None else None
    truth = _existing(drive.parent.parent / "poses" / f"{drive.name}.txt")
    poses = T_camera_reference @ _poses(truth, footage, seconds) @ invert(T_camera_reference) if truth else None
    read = [path for path in (calibration, clock, truth) if path]
    sequence = footage.sequence(name if drive == entry.path else f"{drive.name}/{name}", camera, times, poses, read)
    sequence = replace(sequence, listing=_listing(int(drive.name)) if re.fullmatch("[0-9]{2}", drive.name) else None)

    def scanner() -> np.ndarray:
        T = read_labelled(calibration, "Tr", 12, COPY_AGAIN).reshape(3, 4)
        return T_camera_reference @ pose_from(T[:, :3], T[:, 3])

    return _with_scans(sequence, drive / "velodyne", footage, camera, scanner)


def is_raw_drive(entry: Entry, inside: list[Entry]) -> bool:
    """A drive's folder, one camera's in it, or that camera's `data`."""
    return bool(_frame_folders(entry, inside))


def open_raw_drive(entry: Entry, inside: list[Entry], name: str, _: object) -> Found:
    folders = _frame_folders(entry, inside)
    drive = next(iter(folders.values())).parent.parent
    footage, calibration = _find_footage(drive, folders), _calibration_file("calib_cam_to_cam.txt", drive.parent, drive)
    intrinsics, T_camera_reference = _read_projection(calibration, f"P_rect_0{footage.camera}")
    camera, rectified = _cameras(calibration, footage, intrinsics)

    def scanner() -> np.ndarray:
        T_reference_unrectified = pose_from(_rotation(calibration, "R_rect_00"), np.zeros(3))
        rig = _calibration_file("calib_velo_to_cam.txt", drive.parent, drive)
        return T_camera_reference @ T_reference_unrectified @ _rigid(rig)

    read, times, poses = [calibration], None, None
    if (clock := folders[footage.camera].parent / "timestamps.txt").exists():
        times = footage.times(clock, _seconds(clock))
        read.append(clock)
    if (drive / "oxts").is_dir():
        rigs = [_calibration_file(f"calib_{pair}.txt", drive.parent, drive) for pair in ("velo_to_cam", "imu_to_velo")]
        packets = [drive / "oxts" / "data" / f"{number:010d}.txt" for number in footage.numbers]
        T_camera_imu = scanner() @ _rigid(rigs[1])
        T_earth_camera = _imu_poses(packets) @ invert(T_camera_imu)
        poses = invert(T_earth_camera[0]) @ T_earth_camera
        read += rigs + packets
    sequence = footage.sequence(name if drive == entry.path else drive.name, camera, times, poses, read)
    if maps := of_benchmark(drive, footage.numbers, footage.camera, rectified):
        sequence = replace(sequence, depths=(maps,))
    return _with_scans(sequence, drive / "velodyne_points" / "data", footage, rectified, scanner)


@dataclass(frozen=True)
class _Footage:
    """One camera's frames of a drive."""

    drive: UPath
    camera: int
    frames: list[Entry]
    numbers: range
    masks: list[Entry]

    def rows(self, path: UPath, count: int, what: str) -> slice:
        """The frames' rows in a file of `count`, which is either the whole drive's or cut to these frames."""
        if count >= self.numbers.stop:
            return slice(self.numbers.start, self.numbers.stop)
        if count == len(self.numbers):
            return slice(None)
        first, last = self.frames[0].path.stem, self.frames[-1].path.stem
        raise PanoPoseError(f"{shown(path)}: {count} {what} for the frames {first} to {last}. {COPY_AGAIN}")

    def times(self, path: UPath, seconds: np.ndarray) -> np.ndarray:
        for row in np.flatnonzero(np.diff(seconds) <= 0):
            raise PanoPoseError(f"{shown(path)}: time {row + 2} is not later than the one before. {COPY_AGAIN}")
        return (seconds - seconds[0])[self.rows(path, len(seconds), "times")]

    def sequence(
        self, name: str, camera: Pinhole, times: np.ndarray | None, T_world_camera: np.ndarray | None, read: list[UPath]
    ) -> ImageFolder:
        """Its location is the drive's whichever camera it has, so that no two cameras end up on different sides."""
        folder = folder_of(self.drive, name, camera, self.frames, self.masks)
        return replace(
            folder,
            frame_times=np.array(self.numbers if times is None else times, float).tolist(),
            truth=None if T_world_camera is None else T_world_camera.copy,
            camera_height=CAMERA_HEIGHT,
            stamp=digest(folder.stamp, [entry.stamp for entry in of_each(describe, read)]),
        )


def _with_scans(
    sequence: ImageFolder, folder: UPath, footage: _Footage, camera: Pinhole, scanner: Callable[[], np.ndarray]
) -> Found:
    """`scanner` reads `T_camera_scanner`. Without that the frames are still of use."""
    if not (scans := scans_in(folder, footage.numbers)):
        return Found([sequence])
    try:
        return Found([replace(sequence, depths=(*sequence.depths, of_scans(scans, footage.camera, camera, scanner())))])
    except PanoPoseError as error:
        return Found([sequence], notes=[f"Velodyne scans give no true depth here. {error}"])


def _find_footage(drive: UPath, folders: dict[int, UPath]) -> _Footage:
    """Of the most preferred camera that has frames in its folder. A stretch of a drive will do, but none with holes."""
    for camera in sorted(folders, key=PREFERRED.index):
        inside = list_folder(folders[camera])
        images = sorted(images_among(inside), key=lambda image: image.suffix == ".png")  # over a JPEG copy of it
        if numbered := {int(image.path.stem): image for image in images if image.path.stem.isdecimal()}:
            numbers = range(min(numbered), max(numbered) + 1)
            _check_no_holes(folders[camera], numbers, numbered)
            frames = [numbered[number] for number in numbers]
            check_several(folders[camera], frames)
            return _Footage(drive, camera, frames, numbers, masks_among(inside + list_folder(drive)))
    raise PanoPoseError(f"{shown(next(iter(folders.values())))}: no numbered frames in it. {COPY_AGAIN}")


def _read_projection(path: UPath, label: str) -> tuple[tuple[float, ...], np.ndarray]:
    """From a rectified `P = K [I t]`: the intrinsics and `T_camera_reference`. Camera 0 is the reference."""
    P = read_labelled(path, label, 12, COPY_AGAIN).reshape(3, 4)
    (fx, _, cx), (_, fy, cy) = P[:2, :3].tolist()
    if min(fx, fy) <= 0 or not np.allclose(P[:, :3], [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], atol=1e-6):
        raise PanoPoseError(f"{shown(path)}: `{label}:` is not the projection of a rectified camera. {COPY_AGAIN}")
    return (fx, fy, cx, cy), pose_from(np.eye(3), np.linalg.solve(P[:, :3], P[:, 3]))


def _calibration_file(name: str, *folders: UPath) -> UPath:
    """The first that exists."""
    paths = [folder / name for folder in folders]
    for path in paths:
        if path.exists():
            return path
    raise PanoPoseError(f"{shown(paths[0])}: the calibration is missing. KITTI has it in a download of its own.")


def _check_no_holes(folder: UPath, numbers: range, numbered: dict[int, Entry]) -> None:
    """KITTI's pose files pair with frames by position, so a trajectory with a hole would be scored wrongly."""
    if missing := len(numbers) - len(numbered):
        first = next(number for number in numbers if number not in numbered)
        name = str(first).zfill(len(numbered[numbers.start].path.stem))
        cause = f"frame {name} is missing" if missing == 1 else f"frame {name} and {missing - 1} more are missing"
        raise PanoPoseError(f"{shown(folder)}: {cause}. Copy the frames again, or keep only an unbroken run of them.")


def _listing(number: int) -> Listing:
    if number not in WITH_TRUTH:
        return Listing("KITTI", "unused", "KITTI's usual split leaves out the sequences after 10.")
    return Listing("KITTI", "test" if number in USUAL_TEST else "train")


def _camera_folders(entry: Entry, inside: list[Entry]) -> dict[int, UPath]:
    folders = (one.path for one in (entry, *inside) if one.is_folder and _CAMERA.fullmatch(one.path.name))
    return {int(folder.name[-1]): folder for folder in folders}


def _is_sequence(folder: UPath) -> bool:
    """Other people name a folder `image_0` too."""
    return folder.parent.name == "sequences" or any((folder / name).exists() for name in ("calib.txt", "times.txt"))


def _existing(path: UPath) -> UPath | None:
    return path if path.exists() else None


def _poses(path: UPath, footage: _Footage, seconds: np.ndarray | None) -> np.ndarray:
    """Of camera 0. Only the number of times tells a whole drive's poses from those of a longer one."""
    indices, T_world_reference = read_kitti(path)
    if (np.diff(indices) != 1).any() or indices[0] not in (0, footage.numbers.start):
        raise PanoPoseError(f"{shown(path)}: its frame indices skip some frames. {COPY_AGAIN}")
    if seconds is not None and len(indices) not in (len(seconds), len(footage.frames)):
        raise PanoPoseError(
            f"{shown(path)}: {len(indices)} poses for the {len(seconds)} times of its sequence. "
            "Give one row per frame, or remove the file."
        )
    if indices[0] > 0 and len(indices) >= len(footage.frames):
        return T_world_reference[: len(footage.frames)]
    return T_world_reference[footage.rows(path, len(indices), "poses")]


def _frame_folders(entry: Entry, inside: list[Entry]) -> dict[int, UPath]:
    candidates = [one.path for one in (entry, *inside) if one.is_folder]
    if entry.is_folder and entry.path.name == "data":
        candidates.append(entry.path.parent)
    cameras = (folder for folder in candidates if _RAW_CAMERA.fullmatch(folder.name))
    return {int(folder.name[-1]): folder / "data" for folder in cameras if (folder / "data").is_dir()}


def _cameras(calibration: UPath, footage: _Footage, intrinsics: tuple[float, ...]) -> tuple[Pinhole, Pinhole]:
    """At the size of the frames, which may have been reduced, and at the size that the calibration holds for."""
    width, height = map(round, read_labelled(calibration, f"S_rect_0{footage.camera}", 2, COPY_AGAIN).tolist())
    camera, size = checked_pinhole(calibration, (width, height), intrinsics, COPY_AGAIN), one_size(footage.frames)
    if not has_shape(size, camera):
        raise PanoPoseError(
            f"{shown(footage.frames[0].path.parent)}: its frames are {size[0]}×{size[1]}, and rectified ones are "
            f"{width}×{height}. Use KITTI's synced and rectified download, whose name ends in _sync."
        )
    return camera.resized(*size), camera


def _seconds(path: UPath) -> np.ndarray:
    stamps: list[np.datetime64] = []
    for number, fields in read_fields(path):
        text = " ".join(fields)
        if not stamps and not text[0].isdigit() and is_heading(fields):
            continue
        try:
            if not _TIMESTAMP.fullmatch(text):
                raise ValueError(text)
            stamps.append(np.datetime64(text, "ns"))
        except ValueError:
            raise PanoPoseError(
                f"{shown(path)}, line {number}: {text[:40]!r} is not a time. Write it as 2011-09-26 13:04:32.345808896."
            ) from None
    if not stamps:
        raise PanoPoseError(f"{shown(path)}: it has no times. {COPY_AGAIN}")
    return (np.array(stamps) - stamps[0]) / np.timedelta64(1, "s")


def _rotation(path: UPath, label: str) -> np.ndarray:
    """The nearest true rotation, so that its transpose is its inverse."""
    R = read_labelled(path, label, 9, COPY_AGAIN).reshape(3, 3)
    if not np.allclose(R @ R.T, np.eye(3), atol=0.01) or np.linalg.det(R) < 0:
        raise PanoPoseError(f"{shown(path)}: `{label}:` is not a rotation. {COPY_AGAIN}")
    return nearest_rotation(R)


def _rigid(path: UPath) -> np.ndarray:
    return pose_from(_rotation(path, "R"), read_labelled(path, "T", 3, COPY_AGAIN))


def _imu_poses(packets: list[UPath]) -> np.ndarray:
    """`T_earth_imu` on a Mercator map that is true to scale at the first packet."""
    rows = np.array(of_each(_packet, packets))
    latitude, longitude = np.radians(rows[:, :2]).T
    radius = _EARTH_RADIUS * np.cos(latitude[0])
    places = np.column_stack([radius * longitude, radius * np.arctanh(np.sin(latitude)), rows[:, 2]])
    turns = ([cv2.Rodrigues(turn)[0] for turn in np.diag(angles)] for angles in rows[:, 3:6])
    return pose_from(np.array([yaw @ pitch @ roll for roll, pitch, yaw in turns]), places - places[0])


def _packet(path: UPath) -> np.ndarray:
    if not path.exists():
        raise PanoPoseError(f"{shown(path)}: this frame's pose is missing. Copy it again, or remove oxts/.")
    rows = read_table(path, (30,), _OXTS_LAYOUT)
    if len(rows) > 1 or abs(rows[0, 0]) >= 90:
        raise PanoPoseError(f"{shown(path)}: it is not one row that starts with a latitude. {COPY_AGAIN}")
    return rows[0]
