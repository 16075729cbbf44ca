"""`calibration.json`: everything needed to apply a fit again, to the last bit."""

import hashlib
import json
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from biascal.errors import InputError
from biascal.io.results import write_json
from biascal.models.base import Calibration
from biascal.models.conformal import Conformal, ConformalFit
from biascal.models.default.adapter import Model
from biascal.models.default.background import Background
from biascal.models.default.bursts import Bursts
from biascal.models.default.efficiency import Efficiencies
from biascal.models.default.fit import DefaultFit
from biascal.models.default.noise import Noise
from biascal.models.default.reagents import Reagents
from biascal.models.default.strays import Strays
from biascal.models.manuscript.contaminated import ContaminatedFit
from biascal.models.manuscript.envelope import EnvelopeFit
from biascal.models.manuscript.method import ManuscriptFit
from biascal.models.manuscript.one_control import OneControlFit

FORMAT = "biascal calibration"
# Stored files name the fields of the classes below. A change to one needs a new version, and a
# migration in `load`.
FORMAT_VERSION = 1
_CLASSES = (
    *(DefaultFit, Efficiencies, Noise, Background, Strays, Bursts, Reagents),
    *(ConformalFit, OneControlFit, ContaminatedFit, EnvelopeFit),
)


@dataclass(frozen=True)
class SavedCalibration:
    """A fit, with the names of its taxa and batches and of the sheet's columns that it used."""

    method: str
    taxa: list[str]
    members: list[str]
    batches: list[str]
    batch_column: str | None
    biomass_column: str | None
    standard: str | None
    fitted: Calibration

    def save(self, path: str | Path) -> None:
        """Write the file that `--calibration` reads."""
        content = {field.name: _encode(getattr(self, field.name)) for field in fields(self)}
        head = {"format": FORMAT, "format_version": FORMAT_VERSION, "sha256": _digest(content)}
        write_json(head | content, Path(path))

    @classmethod
    def load(cls, path: str | Path) -> "SavedCalibration":
        """Read a file that this or any earlier release wrote."""
        remedy = "Give --calibration the calibration.json of a run, unchanged."
        try:
            stored = json.loads(Path(path).read_bytes())
            version, content = (
                stored["format_version"],
                {f.name: stored.get(f.name) for f in fields(cls)},
            )
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}. {remedy}") from None
        except (ValueError, KeyError, TypeError, RecursionError):
            raise InputError(f"{path} is cut short or is not a calibration. {remedy}") from None
        if version != FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this release reads version "
                f"{FORMAT_VERSION}. Upgrade biascal."
            )
        if stored.get("sha256") != _digest(content):
            raise InputError(f"{path} was changed after it was written. {remedy}")
        return cls(**{name: _decode(value) for name, value in content.items()})


def _digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _encode(value: Any) -> Any:
    if isinstance(value, Model | Conformal | ManuscriptFit):
        other = None if isinstance(value, Model) else _encode(value.fit)
        if isinstance(value, ManuscriptFit):
            places = {"columns": _encode(value.panel), "batch_row": _encode(value.batch_row)}
            other = {"type": "ManuscriptFit", **places, "fit": other}
        return {"type": "Fitted", "default": _encode(value.model.fit), "other": other}
    if is_dataclass(value):
        parts = {field.name: _encode(getattr(value, field.name)) for field in fields(value)}
        return {"type": type(value).__name__} | parts
    if isinstance(value, np.ndarray | np.generic | float):
        # As text, because JSON has no NaN or infinity and its tools rewrite numbers.
        array = np.asarray(value)
        kind, numbers = array.dtype.kind, (array + 0).ravel().tolist()
        return {"type": kind, "shape": list(array.shape), "values": " ".join(map(repr, numbers))}
    return value


def _decode(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if dtype := {"f": float, "i": int, "b": bool}.get(value["type"]):
        array: np.ndarray = (
            np.array(value["values"].split(), float).astype(dtype).reshape(value["shape"])
        )
        return array if array.ndim else array.item()
    if value["type"] == "Fitted":
        model, other = Model(_decode(value["default"])), value["other"]
        if other and other["type"] == "ManuscriptFit":
            panel, batch_row, fit = (_decode(other[key]) for key in ("columns", "batch_row", "fit"))
            return ManuscriptFit(panel, batch_row, fit, model)
        return Conformal(model, _decode(other)) if other else model
    (kind,) = (kind for kind in _CLASSES if kind.__name__ == value["type"])
    return kind(**{name: _decode(part) for name, part in value.items() if name != "type"})
