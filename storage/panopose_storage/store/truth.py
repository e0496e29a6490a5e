"""Checks a sequence's true poses against its frames, and words the refusal."""

import os
import re
import shlex

from panopose.errors import PanoPoseError
from panopose.evaluation.pose_check import PANORAMA_WIDTH, PINHOLE_WIDTH, Finding, check_poses, judge, site_motions
from panopose.frames.picture import Picture
from panopose.geometry.conventions import IGNORE, STANDARD, Convention, convention_at, lies_in, parse_rules
from panopose.settings import DepthKind
from panopose_storage.sources.folder import ImageFolder
from panopose_storage.sources.picking import pictured
from panopose_storage.sources.record import DepthFiles, Sequence, unwrapped
from panopose_storage.store.intake import Intake
from panopose_storage.store.sequence import StoredSequence
from panopose_storage.store.tour import Tour

_SETTING = "data.pose_convention"


def depth_files(sequence: Sequence, preferred: DepthKind) -> DepthFiles | None:
    """One kind for the whole drive, so that its frames' errors compare."""
    found = folder.depths if isinstance(folder := unwrapped(sequence), ImageFolder) else ()
    return min(found, key=lambda one: one.kind != preferred, default=None)


def convention_of(sequence: Sequence, setting: str) -> Convention | None:
    """None if its poses are to be ignored. Those in a store have been converted already."""
    return Convention() if isinstance(sequence, StoredSequence) else convention_at(setting, sequence.location)


def needs_check(sequence: Sequence) -> bool:
    if isinstance(sequence, StoredSequence):
        return sequence.summary.has_poses and sequence.summary.pose_convention is None
    return sequence.true_poses() is not None


def examine(sequence: Sequence, setting: str) -> Finding:
    width = PANORAMA_WIDTH if sequence.camera.wraps else PINHOLE_WIDTH
    camera = sequence.camera.resized(min(width, sequence.camera.width))

    def picture(index: int) -> Picture:
        return pictured(next(sequence.frames(camera.width, index, index + 1)))[1]

    try:
        poses, meant = sequence.true_poses(), convention_of(sequence, setting)
        if poses is None or meant is None:
            return Finding()
        if isinstance(sequence, Tour):
            return judge(site_motions(sequence.site), camera, poses, meant)
        return check_poses(picture, camera, poses, meant)
    except PanoPoseError:  # a damaged file is reported when the sequence is written
        return Finding()


def check_rules(intake: Intake, setting: str) -> None:
    """A rule that changes nothing would leave the user believing that it did."""
    for folder, _ in parse_rules(setting):
        if not any(lies_in(location, folder) for location in intake.sequences):
            raise PanoPoseError(f"--set {_SETTING}: no footage lies in {folder!r}. Name a folder in a source's path.")
    stored = [one for one in intake.sequences.values() if isinstance(one, StoredSequence)]
    for one in stored if len(stored) == len(intake.sequences) else ():
        wanted = convention_at(setting, one.location)
        if one.summary.has_poses and (wanted.name if wanted else IGNORE) not in (STANDARD, one.summary.pose_convention):
            raise PanoPoseError(
                f"{one.location}: a store keeps its poses as they were stored. "
                f"Preprocess the footage itself with this {_SETTING}."
            )


def stop_on_mismatch(findings: dict[str, Finding], intake: Intake, setting: str) -> None:
    """`findings` are by location. The setting that the message offers mends every mismatch at once."""
    wrong = [location for location, finding in findings.items() if finding.is_mismatch]
    if not wrong:
        return
    fixes = _fixes(findings, intake)
    first, finding = wrong[0], findings[wrong[0]]
    fix = next(convention for locations, convention in fixes if first in locations)
    others = f" (like those of {len(wrong) - 1} more)" if len(wrong) > 1 else ""
    direction = "" if finding.direction_deg is None else f" and {finding.direction_deg:.0f}° in direction"
    cause = (
        f"{first}: its true poses{others} do not match the motion in its images, by {finding.rotation_deg:.1f}° "
        f"in rotation{direction} over {finding.pairs} pairs."
    )
    again = "Preprocess the footage itself, not its store," if _is_stored(intake, first) else "Run again"
    option = f"--set {shlex.quote(f'{_SETTING}={_amended(setting, fixes, intake)}')}"
    if fix is None:
        raise PanoPoseError(
            f"{cause} No convention fits; they may belong to other frames. {again} with {option} to drop them."
        )
    alike = [convention.name for convention in finding.fitting if convention != fix]
    doubt = f" This motion cannot tell it from {', '.join(alike[:3])}{' and more' * (len(alike) > 3)}." if alike else ""
    raise PanoPoseError(
        f"{cause} They fit as {fix.name} ({fix.meaning}).{doubt} "
        f"{again} with {option} to read them so, or with {IGNORE} in its place to drop them."
    )


def _is_stored(intake: Intake, location: str) -> bool:
    return isinstance(intake.sequences[location], StoredSequence)


def _fixes(findings: dict[str, Finding], intake: Intake) -> list[tuple[list[str], Convention | None]]:
    """One for a whole source where most of it is wrong in one way; else one for each sequence."""
    fixes: list[tuple[list[str], Convention | None]] = []
    left = {location: finding for location, finding in findings.items() if finding.is_mismatch}
    for locations in intake.by_source.values():
        judged = [findings[at] for at in locations if at in findings and findings[at].pairs >= 2]
        wrong = [at for at in locations if at in left]
        if 2 * len(wrong) <= len(locations):
            continue
        common = [one for one in left[wrong[0]].fitting if all(one in finding.fitting for finding in judged)]
        if common or all(finding.is_mismatch and not finding.fitting for finding in judged):
            fixes.append((locations, common[0] if common else None))
            left = {at: finding for at, finding in left.items() if at not in wrong}
    return fixes + [([at], finding.fitting[0] if finding.fitting else None) for at, finding in left.items()]


def _amended(setting: str, fixes: list[tuple[list[str], Convention | None]], intake: Intake) -> str:
    rules = [] if setting == STANDARD else [setting]
    for locations, convention in fixes:
        name = convention.name if convention else IGNORE
        if not (others := set(intake.sequences) - set(locations)):
            return name
        rules += [f"{folder}:{name}" for folder in _folders(locations, others)]
    return ",".join(rules)


def _folders(locations: list[str], others: set[str]) -> list[str]:
    """The shortest names that select `locations` and none of the `others`."""
    parts = re.sub(r"[,\[\]*]", "?", os.path.commonpath(locations).rpartition(":")[2]).strip("/").split("/")
    tails = ["/".join(parts[-count:]) for count in range(1, len(parts) + 1)]
    if tail := next((tail for tail in tails if not any(lies_in(other, tail) for other in others)), None):
        return [tail]
    return tails[-1:] if len(locations) == 1 else [one for at in locations for one in _folders([at], others)]
