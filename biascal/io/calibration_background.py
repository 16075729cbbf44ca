"""The `background` section of `calibration.json`, and the same from a version 1 file."""

from biascal.io.json_numbers import Section, numbers
from biascal.models.contamination import Background
from biascal.models.contamination.cross_talk import CrossTalk


def stored_background(background: Background) -> Section:
    """Named quantities; arrays may stay arrays."""
    return {"cross_talk": dict(vars(background.cross_talk))}


def restored_background(stored: Section) -> Background:
    """The background that `stored_background` was given."""
    return Background(CrossTalk(**{k: numbers(v)[()] for k, v in stored["cross_talk"].items()}))


def background_from_version_1(old: Section, n_batches: int) -> Background:
    """From a version 1 `background`, decoded into dictionaries, arrays and numbers."""
    import numpy as np

    from biascal.models.base import Controls
    from biascal.models.contamination import fit_background
    from biascal.models.libraries import libraries

    none = libraries(np.zeros((0, len(old["in_mocks"]))))
    return fit_background(Controls(none, np.zeros(none.reads.shape), none, none, n_batches))[0]
