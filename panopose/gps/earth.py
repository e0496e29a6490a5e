"""Between places on WGS 84 and a world that is tangent to it: x east, y down and z north, in metres."""

import numpy as np
import pymap3d


def to_world(places: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """From latitude, longitude and altitude (n, 3). A place with no altitude is taken at the origin's."""
    origin = np.nan_to_num(origin)
    altitudes = np.where(np.isnan(places[:, 2]), origin[2], places[:, 2])
    east, north, up = pymap3d.geodetic2enu(places[:, 0], places[:, 1], altitudes, *origin)
    return np.column_stack([east, -up, north])


def to_geodetic(points: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Altitudes are NaN if the origin's is."""
    places = np.column_stack(pymap3d.enu2geodetic(points[:, 0], points[:, 2], -points[:, 1], *np.nan_to_num(origin)))
    places[:, 2] += 0 * origin[2]
    return places


def R_earth_world(origin: np.ndarray) -> np.ndarray:
    """The world's axes in the Earth's own."""
    east, down, north = np.eye(3)
    return np.array(pymap3d.enu2uvw(east, north, -down, *origin[:2]))


def middle(places: np.ndarray) -> np.ndarray:
    """One of the places that is no outlier, with their median altitude. It is right across the date line too."""
    points = np.column_stack(pymap3d.geodetic2ecef(places[:, 0], places[:, 1], 0 * places[:, 0]))
    nearest = np.square(points - np.median(points, axis=0)).sum(axis=1).argmin()
    altitudes = places[np.isfinite(places[:, 2]), 2]
    return np.append(places[nearest, :2], np.median(altitudes) if len(altitudes) else np.nan)


def on_map(points: np.ndarray) -> np.ndarray:
    """z + ix, so that a complex factor scales points (n, 3) and turns them about y."""
    return points[:, 2] + 1j * points[:, 0]


def from_map(flat: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.column_stack([flat.imag, y, flat.real])
