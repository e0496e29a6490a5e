"""Examples for the head, made from a few labelled images: their people and our rendered ones, in other places."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Camera, Equirectangular, Pinhole, pixel_centres, pixel_rays
from panopose.geometry.rays import normalised
from panopose.geometry.reframing import interpolate
from panopose.render import hall, render_frame, street, walk
from panopose.render.figures import (
    CARRIERS,
    STATURE,
    Random,
    as_dummy,
    bonnet,
    floor,
    furniture,
    person,
    traffic,
    walls,
)
from panopose.render.solids import Solid, about_y, any_colour, cloudy, render_solids
from panopose.segmentation.segmenter import PEOPLE, SCENE, SKY, backbone_view

T = TypeVar("T")
UNKNOWN = 3
LABEL_COLOURS = np.array([[0, 0, 0], [255, 0, 0], [0, 0, 255], [255, 255, 255]], np.uint8)
"""Of the scene, people, the sky, and what is not labelled."""
PANORAMA = Equirectangular(1024, 512)


@dataclass(frozen=True)
class Labelled:
    image: np.ndarray
    labels: np.ndarray

    @property
    def is_panorama(self) -> bool:
        return self.image.shape[1] == 2 * self.image.shape[0]

    def share(self, label: int) -> float:
        return float(np.mean(self.labels == label))


def read_folder(folder: Path) -> list[Labelled]:
    """Each of `images/`, with the PNG of its name in `labels/`. One that has none shows only scene."""
    found = []
    for file in sorted(folder.glob("images/*")):
        image, drawn = _read(file), folder / "labels" / f"{file.stem}.png"
        colours = _read(drawn) if drawn.exists() else np.zeros_like(image)
        scale = min(1, PANORAMA.width / image.shape[1])
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        colours = cv2.resize(colours, image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        labels = np.abs(colours[..., None, :] - LABEL_COLOURS.astype(np.int16)).sum(axis=-1).argmin(axis=-1)
        found.append(Labelled(image, labels.astype(np.uint8)))
    if not any(each.is_panorama for each in found):
        raise PanoPoseError(f"{folder / 'images'}: there is no 2:1 panorama here. Add a level one, as JPEG or PNG.")
    return found


def _read(file: Path) -> np.ndarray:
    if (image := cv2.imread(str(file), cv2.IMREAD_COLOR_RGB)) is None:
        raise PanoPoseError(f"{file}: this cannot be read as an image. Remove it from the folder.")
    return image


class Canvas:
    """One example in the making. `rays` are in a level world."""

    def __init__(self, rng: Random, rays: np.ndarray, surroundings: np.ndarray) -> None:
        self.rng, self.rays, self.surroundings = rng, rays.astype(np.float32), surroundings
        self.light = normalised(rng.normal([0, -1, 0], 0.6)) * rng.uniform(0.2, 0.6)
        self.image = np.zeros(rays.shape, np.float32)
        self.labels = np.full(rays.shape[:2], SCENE, np.uint8)

    def lay(self, colours: np.ndarray, covered: np.ndarray, label: int | np.ndarray) -> None:
        """With soft edges, so that the join does not give a cut-out away."""
        alpha, softness = covered.astype(np.float32)[..., None], self.rng.uniform(0.4, 0.8)
        soft = cv2.GaussianBlur(np.dstack([colours * alpha, alpha]).astype(np.float32), (0, 0), softness)
        self.image = self.image * (1 - soft[..., 3:]) + soft[..., :3]
        self.labels = np.where(covered, label, self.labels).astype(np.uint8)

    def render(self, solids: list[Solid], label: int, R_solids_world: np.ndarray | None = None) -> None:
        rays = self.rays if R_solids_world is None else self.rays @ R_solids_world.T
        self.lay(*render_solids(solids, rays, self.light, self.surroundings), label)

    def view_of(self, panorama: Labelled, tilt: float, zoom: float) -> Labelled:
        """Turned, perhaps mirrored, and magnified about the nadir by a stereographic `zoom`, which keeps shapes."""
        x, y, z = np.moveaxis(self.rays @ _turn(self.rng, tilt).T, -1, 0)
        height = (zoom**2 * (1 + y) - (1 - y)) / (2 * zoom)
        camera = Equirectangular(*panorama.image.shape[1::-1])
        pixels = camera.project(np.stack([x * self.rng.choice([-1, 1]), height, z], axis=-1))[0]
        pixels[..., 1] = pixels[..., 1].clip(0.5, camera.height - 0.5)
        return _sampled(panorama, pixels, wraps=True)

    def paste(self, cut: Labelled) -> None:
        """Only its people, in other colours."""
        rng, shape = self.rng, cut.labels.shape
        gains = np.dstack([cloudy(rng, 6, 10, shape) for _ in range(3)]) * rng.choice([0.03, 0.1, 0.3])
        colours = 255 * (cut.image / 255) ** rng.uniform(0.6, 1.7) * np.exp(gains + rng.normal(-0.15, 0.3))
        if rng.random() < 0.35:  # no gain turns a black coat into a pale or a patterned one
            is_dark = (1 - cut.image.max(axis=-1, keepdims=True) / 80).clip(0, 1)
            colour, contrast = any_colour(rng), rng.uniform(0, 0.5)
            rows, columns = rng.integers(8, 90, 2)
            colours += is_dark * colour * (1 + contrast * cloudy(rng, rows, columns, shape))
        self.lay(colours.clip(0, 255), cut.labels == PEOPLE, PEOPLE)

    def paste_photo(self, photo: Labelled, yaw: float, dip: float, size: float) -> None:
        """On a plane `dip` radians below the horizon, `size` times as wide as it is far."""
        R = Rotation.from_euler("YXZ", [yaw, -dip, self.rng.normal(0, 0.15)]).as_matrix()
        height, width = photo.labels.shape
        camera = Pinhole(width, height, self.rng.choice([-1, 1]) * width / size, width / size, width / 2, height / 2)
        pixels, is_seen = camera.project(self.rays @ R)
        cut = _sampled(replace(photo, image=cv2.GaussianBlur(photo.image, (0, 0), 2 / size)), pixels, wraps=False)
        self.paste(replace(cut, labels=cut.labels * is_seen))


class Examples:
    """Example `index` is a function of it and the images alone."""

    def __init__(self, images: list[Labelled]) -> None:
        self.places = [each for each in images if each.is_panorama]
        self.outdoors = [each for each in self.places if each.share(SKY) > 0.05]
        self.empty = [each for each in self.places if not each.share(PEOPLE)] or self.places
        self.operators = [each for each in self.places if each.share(PEOPLE)]
        self.photos = [each for each in images if not each.is_panorama]
        self.portraits = [each for each in self.photos if each.share(PEOPLE)]
        self.textures = [each.image for each in images if not each.share(PEOPLE)] or [images[0].image]

    def __call__(self, index: int) -> tuple[Labelled, Camera]:
        rng = np.random.default_rng([index, 4])
        camera, rays, R_world_camera = _any_view(rng)
        if not camera.wraps and self.photos and rng.random() < 0.2:
            return _framed(rng, _one_of(rng, self.photos), camera), camera
        place = _one_of(rng, self.outdoors if self.outdoors and rng.random() < 0.2 else self.empty)
        canvas = Canvas(rng, rays @ R_world_camera.T, place.image)
        height, photos = rng.uniform(1.2, 2.1), [_crop(rng, _one_of(rng, self.textures)) for _ in range(4)]
        is_synthetic = camera.wraps and rng.random() < 0.2
        _add_place(canvas, _synthetic(rng) if is_synthetic else place)
        if not is_synthetic and rng.random() < 0.2:
            _add_walls(canvas, height, photos)
        if index % (2 if is_synthetic else 14) == 0:
            canvas.render(floor(rng, height), SCENE)
        if not np.any(canvas.labels == PEOPLE):
            pieces = [part for _ in range(rng.choice([0, 0, 1, 3, 6])) for part in furniture(rng, height, photos)]
            pieces += [part for _ in range(0 if camera.wraps else rng.integers(5)) for part in traffic(rng, height)]
            canvas.render(pieces, SCENE)
            if rng.random() < 0.3:
                _add_shadows(canvas)
            self._add_bystanders(canvas, camera, height)
            if is_synthetic and rng.random() < 0.5:
                canvas.render(as_dummy(rng, height), PEOPLE, _turn(rng, 0.06))
            elif camera.wraps and rng.random() < (0.25 if is_synthetic else 0.8):
                self._add_carrier(canvas, height, R_world_camera)
            elif not camera.wraps and rng.random() < 0.12:
                canvas.render(bonnet(rng), PEOPLE)
        return Labelled(_developed(rng, canvas.image), canvas.labels), camera

    def _add_bystanders(self, canvas: Canvas, camera: Camera, height: float) -> None:
        rng = canvas.rng
        yaws, farthest = (np.pi, 6) if camera.wraps else (0.8, 12)
        for distance in np.sort(farthest ** rng.uniform(-0.1, 1, rng.choice([0, 0, 1, 2, 4])))[::-1]:
            yaw = rng.uniform(-yaws, yaws)
            if self.portraits and rng.random() < 0.35:
                canvas.paste_photo(_one_of(rng, self.portraits), yaw, rng.normal(0.05, 0.1), 1.1 / distance)
            else:
                crown = about_y(yaw) @ [0, height - STATURE, distance]
                canvas.render(person(rng, crown, rng.uniform(0, 7)), PEOPLE)

    def _add_carrier(self, canvas: Canvas, height: float, R_world_camera: np.ndarray) -> None:
        rng, kind = canvas.rng, canvas.rng.random()
        if kind < 0.22 and self.operators:
            tilt = rng.choice([0.1, 0.3])
            canvas.paste(canvas.view_of(_one_of(rng, self.operators), tilt, np.exp(rng.uniform(-0.9, 0.5))))
            return
        if kind < 0.36 and self.portraits:
            size = rng.uniform(0.8, 2.2)
            dip = np.pi / 2 - np.arctan(size / 2) + rng.normal(0, 0.2)
            canvas.paste_photo(_one_of(rng, self.portraits), rng.uniform(0, 7), dip, size)
            return
        carrier = list(CARRIERS)[rng.choice(len(CARRIERS), p=list(CARRIERS.values()))]
        # A mount turns with the camera, unless the footage was stabilised.
        R_carrier_world = _turn(rng, 0.06) @ (R_world_camera.T if rng.random() < 0.4 else np.eye(3))
        canvas.render(carrier(rng, height), PEOPLE, R_carrier_world)


def _one_of(rng: Random, options: list[T]) -> T:
    return options[rng.integers(len(options))]


def _turn(rng: Random, tilt: float) -> np.ndarray:
    return Rotation.from_euler("YXZ", [rng.uniform(0, 2 * np.pi), *rng.normal(0, tilt, 2)]).as_matrix()


def _any_view(rng: Random) -> tuple[Camera, np.ndarray, np.ndarray]:
    """A camera, its rays and its `R_world_camera`."""
    kind = rng.random()
    if kind < 0.2:
        width = rng.choice([400, 530, 1000])
        focal = width * rng.uniform(0.35, 0.7)
        camera = backbone_view(Pinhole(width, 300, focal, focal, width / 2, 150))
        rays = pixel_rays(camera)
        if rng.random() < 0.6:  # a true pinhole view of a small panorama is blurred, and a crop of it is not
            middle = np.array([PANORAMA.width, PANORAMA.height]) / 2
            offsets = pixel_centres(camera) - np.array([camera.width, camera.height]) / 2
            rays = PANORAMA.unproject(middle + offsets * rng.uniform(0.55, 0.9))
        return camera, rays, Rotation.from_euler("X", rng.normal(-0.03, 0.1)).as_matrix()
    camera, upside_down = backbone_view(PANORAMA), np.diag([-1, -1, 1]) if kind > 0.95 else np.eye(3)
    return camera, pixel_rays(camera), _turn(rng, rng.choice([0.02, 0.08, 0.5], p=[0.5, 0.35, 0.15])) @ upside_down


def _framed(rng: Random, photo: Labelled, camera: Camera) -> Labelled:
    """Some part of a photo, mirrored beyond its edges."""
    size = np.array(photo.labels.shape[::-1])
    pixels = (pixel_centres(camera) * rng.uniform(0.8, 1.5) + rng.uniform([0, 0], [2 * size[0], size[1] / 3])) / size
    seen = _sampled(photo, ((1 - np.abs(pixels % 2 - 1)) * size), wraps=False)
    return Labelled(_developed(rng, seen.image), seen.labels)


def _synthetic(rng: Random) -> Labelled:
    """A hall or a street like the demo's, from any height and in any colours."""
    kind = _one_of(rng, [hall, street, street, street])
    scene = kind(int(rng.integers(10**3, 10**6)), rng.choice([0.3, 1, 1, 1.3]))
    T_world_camera = walk(scene, 1)[0]
    # Seen from a few centimetres, the floor has coarse patches. Without tall boxes beside it, it has a horizon.
    T_world_camera[1, 3] *= 0.1 ** rng.random()
    nearest = rng.choice([0, 6, 12]) * (kind is street)
    far = [box for box in scene.boxes[1:] if box.distance(T_world_camera[:3, 3]) > nearest]
    scene = replace(scene, boxes=(scene.boxes[0], *far))
    image, ranges = render_frame(scene, T_world_camera, PANORAMA.resized(640))
    is_ground = ranges * (pixel_rays(PANORAMA.resized(640)) @ T_world_camera[1, :3]) + T_world_camera[1, 3] > -0.005
    tints = np.exp(rng.normal(-0.15, 0.35, (2, 3)))[is_ground.astype(int)]
    tinted = image * np.where(ranges[..., None] > 0, tints, 1)
    return Labelled(tinted.astype(np.float32), np.where(ranges > 0, SCENE, SKY).astype(np.uint8))


def _add_place(canvas: Canvas, place: Labelled) -> None:
    seen = canvas.view_of(place, 0.02, np.exp(canvas.rng.normal(0, 0.2)))
    canvas.image, canvas.labels = seen.image.astype(np.float32), seen.labels
    if canvas.rng.random() < 0.45:
        canvas.lay(_any_sky(canvas.rng, canvas.rays), seen.labels == SKY, SKY)


def _add_walls(canvas: Canvas, height: float, photos: list[np.ndarray]) -> None:
    rng = canvas.rng
    canvas.lay(_any_sky(rng, canvas.rays), np.ones_like(canvas.labels, bool), SKY)
    canvas.light *= rng.choice([-0.7, 0.3, 1])  # ceilings are lit too
    canvas.render(walls(rng, height, photos, is_indoors=rng.random() < 0.65), SCENE)
    canvas.image *= 1 + rng.uniform(0, 0.25) * (canvas.rays @ normalised(rng.normal(0, 1, 3)))[..., None]


def _sampled(source: Labelled, pixels: np.ndarray, wraps: bool) -> Labelled:
    height, width = source.labels.shape
    x, y = pixels[..., 0].clip(0, width - 1).astype(int), pixels[..., 1].clip(0, height - 1).astype(int)
    return Labelled(interpolate(source.image, pixels, wraps), source.labels[y, x])


def _crop(rng: Random, image: np.ndarray) -> np.ndarray:
    side = rng.integers(len(image) // 5, len(image) // 2)
    top, left = rng.integers(len(image) // 3, len(image) - side), rng.integers(max(image.shape[1] - side, 1))
    return image[top : top + side, left : left + side]


def _overhead(rng: Random, rays: np.ndarray, octaves: int) -> np.ndarray:
    """Fractal noise (h, w, 1) on a level plane."""
    noise = sum(cloudy(rng, 6 << k, 6 << k, (256, 256)) * 0.55**k for k in range(octaves))
    return interpolate(np.asarray(noise), 128 + 30 * rays[..., ::2] / (np.abs(rays[..., 1:2]) + 0.25), False)[..., None]


def _any_sky(rng: Random, rays: np.ndarray) -> np.ndarray:
    """Blue, cloudy, overcast or burnt out."""
    zenith = np.array([70, 125, 215]) * rng.uniform(0.7, 1.3) + rng.normal(0, 12, 3)
    clear = zenith + (rng.uniform(200, 250) - zenith) * (1 - np.abs(rays[..., 1:2])) ** rng.uniform(1, 4)
    cover = ((_overhead(rng, rays, 6) + rng.uniform(-3, 2.5)) * rng.uniform(0.5, 2.5)).clip(0, 1)
    clouds = rng.uniform(190, 250) + rng.uniform(5, 25) * _overhead(rng, rays, 5)
    return ((clear + cover * (clouds - clear)) * rng.choice([1, 1, 1.25, 1.8])).clip(0, 255)


def _add_shadows(canvas: Canvas) -> None:
    rng = canvas.rng
    shade = ((_overhead(rng, canvas.rays, int(rng.integers(1, 6))) - rng.uniform(0, 1)) * 15).clip(0, 1)
    canvas.image *= 1 - rng.uniform(0.3, 0.75) * shade * (canvas.rays[..., 1:2] * 8).clip(0, 1)


def _developed(rng: Random, image: np.ndarray) -> np.ndarray:
    """As one of many cameras would deliver it."""
    grey = image.mean(axis=-1, keepdims=True)
    image = grey + (image - grey) * (0 if rng.random() < 0.1 else rng.uniform(0.7, 1.5))
    image = 255 * (image.clip(0) / 255) ** np.exp(rng.normal(0.1, 0.25)) * np.exp(rng.normal(0.05, 0.2))
    image = image * np.exp(rng.normal(0, 0.04, 3)) + rng.normal(0, rng.uniform(0, 2), (*image.shape[:2], 1))
    encoded = cv2.imencode(
        ".jpg", image.clip(0, 255).astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(75, 99))]
    )
    return np.asarray(cv2.imdecode(encoded[1], cv2.IMREAD_COLOR))
