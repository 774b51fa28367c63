"""Electrode positions from a BIDS ``electrodes.tsv`` and its ``coordsystem.json``."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eegfold.config.source import SourceSettings
from eegfold.containers.findings import Finding
from eegfold.io.columns import convert_to_text
from eegfold.io.files.sidecars import parse_bids_entities
from eegfold.io.formats.reader import ElectrodePositions
from eegfold.io.head_coordinates import convert_to_head_coordinates
from eegfold.io.tables.loader import read_trial_table
from eegfold.utils.errors import InputError

_MAX_BIDS_DEPTH = 4  # The directories of ROOT/sub-01/ses-01/eeg.
_METRES_PER_UNIT = {"m": 1.0, "cm": 1e-2, "mm": 1e-3}
# The axes of the systems in the BIDS specification's appendix "Coordinate systems".
_FRAME_PATTERNS = {
    "RAS": r"captrak|elektaneuromag|neuromagelektamegin|chietiitab",
    "ALS": r"ctf|4dbti|kityokogawa|eeglab(-hj)?",
    "MNI": r"mni.*|icbm.*|ixi.*|fsaverage.*|talairach|acpc",
}
_LANDMARK_PATTERNS = (r"nas(ion)?|fidnz", r"lpa|lhj|fidt9", r"rpa|rhj|fidt10")


@dataclass(frozen=True)
class ElectrodeSidecar:
    """The electrode positions of one recording.

    Attributes
    ----------
    positions : tuple of (str, (float, float, float))
        Each electrode's name, and its position in metres in MNE's head coordinate frame.
    paths : list of Path
        The files that were read.
    findings : list of Finding
        A warning if the positions cannot be used.
    """

    positions: ElectrodePositions = ()
    paths: list[Path] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


class ElectrodeIndex:
    """Finds and reads the electrode tables of BIDS recordings, each directory and table once.

    Parameters
    ----------
    settings : SourceSettings
    """

    def __init__(self, settings: SourceSettings) -> None:
        self._settings = settings.model_copy(update={"columns": {}, "label": None})
        self._paths_by_directory: dict[Path, list[Path]] = {}
        self._sidecars: dict[tuple[Path, Path | None], ElectrodeSidecar] = {}

    def read_positions(self, path: Path) -> ElectrodeSidecar:
        """Read the positions that apply to the recording at ``path``. Without a table, they are empty."""
        entities = parse_bids_entities(path)
        if "sub" not in entities:
            return ElectrodeSidecar()
        sidecars = []
        for table in self._find_files(path, "electrodes.tsv", entities):
            space = _parse_entities(table).get("space")
            descriptions = self._find_files(path, "coordsystem.json", entities)
            # A description without a space entity applies to a table of any space.
            descriptions = [
                file for file in descriptions if _parse_entities(file).get("space", space) == space
            ]
            key = (table, descriptions[0] if descriptions else None)
            if key not in self._sidecars:
                self._sidecars[key] = _read_sidecar(*key, self._settings)
            sidecars.append(self._sidecars[key])
            if sidecars[-1].positions:
                return sidecars[-1]
        return sidecars[0] if sidecars else ElectrodeSidecar()

    def _find_files(self, path: Path, suffix: str, entities: dict[str, str]) -> list[Path]:
        """List the files that the recording inherits, the nearest and most specific first."""
        matches = []
        for directory in path.parents[:_MAX_BIDS_DEPTH]:
            if directory not in self._paths_by_directory:
                self._paths_by_directory[directory] = sorted(
                    [*directory.glob("[!.]*.tsv"), *directory.glob("[!.]*.json")],
                    key=lambda file: (-len(_parse_entities(file)), file.name),
                )
            files = self._paths_by_directory[directory]
            for file in files:
                if file.name.rpartition("_")[2] == suffix:
                    file_entities = _parse_entities(file)
                    file_entities.pop("space", None)
                    if file_entities.items() <= entities.items():
                        matches.append(file)
            if any(file.name == "dataset_description.json" for file in files):
                break
        return matches


def _parse_entities(path: Path) -> dict[str, str]:
    return dict(re.findall(r"([a-zA-Z]+)-([^_]+)_", path.name))


def _read_sidecar(
    table_path: Path, description_path: Path | None, settings: SourceSettings
) -> ElectrodeSidecar:
    """Read one table. Positions are optional, so a table that cannot be used gives a warning."""
    paths = [table_path, *filter(None, [description_path])]
    try:
        coordinates = _read_coordinates(table_path, settings)
        if not coordinates:
            return ElectrodeSidecar(paths=paths)
        description = _read_description(description_path) if description_path else {}
        landmarks = _find_declared_landmarks(description)
        if landmarks is None:
            landmarks = _find_landmarks(coordinates)
        frame = _find_frame(description, _parse_entities(table_path).get("space", ""))
        points = convert_to_head_coordinates(
            list(coordinates), np.array(list(coordinates.values())), frame, landmarks
        )
        if points is None:
            raise InputError(
                f"The axes of {table_path.name} are unknown. In its coordsystem.json, set "
                "EEGCoordinateSystem (such as CapTrak or EEGLAB), or the coordinates of NAS, LPA and RPA."
            )
    except InputError as error:
        message = f"Electrode positions are not used: {error}"
        finding = Finding("channels", "warning", message, code="electrode_positions_unusable")
        return ElectrodeSidecar(paths=paths, findings=[finding])
    positions = tuple((name, (x, y, z)) for name, (x, y, z) in zip(coordinates, points.tolist(), strict=True))
    return ElectrodeSidecar(positions, paths)


def _read_coordinates(path: Path, settings: SourceSettings) -> dict[str, NDArray[np.float64]]:
    """Read the stored coordinates by electrode name, without the rows that are n/a or at the origin."""
    table = read_trial_table(path, settings, roles=()).rename(columns=str.lower)
    if not {"name", "x", "y", "z"} <= set(table):
        raise InputError(f"{path.name} needs the columns name, x, y and z.")
    points = table[["x", "y", "z"]].apply(pd.to_numeric, errors="coerce").to_numpy(dtype=float)
    return {
        name: point
        for name, point in zip(convert_to_text(table["name"]), points, strict=True)
        if isinstance(name, str) and np.isfinite(point).all() and point.any()
    }


def _read_description(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{path.name} is not a JSON object ({error}). Correct it.") from error


def _find_frame(description: dict[str, Any], space: str) -> str | None:
    """Return ``MNI`` or an axis code such as ``RAS``, from the system's name or else its description."""
    system = str(description.get("EEGCoordinateSystem", space))
    for text in (system, str(description.get("EEGCoordinateSystemDescription", ""))):
        for frame, pattern in _FRAME_PATTERNS.items():
            if re.fullmatch(pattern, text.strip(), re.IGNORECASE):
                return frame
        if match := re.search(r"\b([RL][AP][SI]|[AP][RL][SI])\b", text):
            return match[1]
    return None


def _find_declared_landmarks(description: dict[str, Any]) -> NDArray[np.float64] | None:
    """Return the landmarks in the electrodes' unit, if they are given in the electrodes' system."""
    system = description.get("EEGCoordinateSystem")
    unit_length = _METRES_PER_UNIT.get(str(description.get("EEGCoordinateUnits")))
    for prefix in ("AnatomicalLandmark", "Fiducials"):
        coordinates = description.get(f"{prefix}Coordinates")
        if (
            not isinstance(coordinates, dict)
            or description.get(f"{prefix}CoordinateSystem", system) != system
        ):
            continue
        if (landmarks := _find_landmarks(coordinates)) is not None:
            landmark_unit_length = _METRES_PER_UNIT.get(str(description.get(f"{prefix}CoordinateUnits")))
            if landmark_unit_length and unit_length:
                landmarks = landmarks * landmark_unit_length / unit_length
            return landmarks
    return None


def _find_landmarks(coordinates: dict[str, Any]) -> NDArray[np.float64] | None:
    """Return the nasion, LPA and RPA as an array of shape (3, 3), or None if one is missing or invalid."""
    points = [
        next((point for name, point in coordinates.items() if re.fullmatch(pattern, name, re.I)), ())
        for pattern in _LANDMARK_PATTERNS
    ]
    if any(np.shape(point) != (3,) for point in points):
        return None
    landmarks = pd.DataFrame(points).apply(pd.to_numeric, errors="coerce").to_numpy(dtype=float)
    spans_plane = np.linalg.norm(np.cross(*(landmarks[1:] - landmarks[0]))) > 0
    return landmarks if spans_plane else None
