"""The `background` section of `calibration.json`, and the same from a version 1 file."""

import numpy as np

from biascal.io.json_numbers import Section, numbers, plain
from biascal.models.contamination import Background, priors
from biascal.models.contamination.cross_talk import CrossTalk
from biascal.models.contamination.dilution import Dilution
from biascal.models.contamination.reagents import Law, Reagents, choose_markers

_LAWS = "reagent", "own", "novel"


def stored_background(background: Background) -> Section:
    """Named quantities; arrays may stay arrays."""

    def stored(reagents: Reagents) -> Section:
        named = {name: getattr(reagents, name)._asdict() for name in (*_LAWS, "dilution")}
        plainly = {"marker": reagents.marker, "confirmed": bool(reagents.confirmed)}
        return dict(plain({"columns": reagents.taxa} | plainly | named))

    return {
        "cross_talk": dict(vars(background.cross_talk)),
        "reagents": list(map(stored, background.reagents)),
        "reagents_of_batch": background.reagents_of_batch,
        "mock": background.mock,
        "with_mock": background.with_mock,
        "mock_is_foreign": background.mock_is_foreign,
        "keeps_with_mock": background.keeps_with_mock,
    }


def restored_background(stored: Section) -> Background:
    """The background that `stored_background` was given."""

    def arrays(section: Section) -> Section:
        return {name: numbers(values)[()] for name, values in section.items()}

    def restored(each: Section) -> Reagents:
        reagent, own, novel = (Law(**arrays(each[name])) for name in _LAWS)
        taxa, dilution = numbers(each["columns"], int), Dilution(**arrays(each["dilution"]))
        return Reagents(
            taxa, numbers(each["marker"]), reagent, own, novel, dilution, each["confirmed"]
        )

    return Background(
        CrossTalk(**arrays(stored["cross_talk"])),
        tuple(map(restored, stored["reagents"])),
        numbers(stored["reagents_of_batch"], int),
        numbers(stored["mock"]),
        numbers(stored["with_mock"]),
        stored["mock_is_foreign"],
        keeps_with_mock=stored["keeps_with_mock"],
    )


def background_from_version_1(old: Section, n_batches: int) -> Background:
    """From a version 1 `background`, decoded into dictionaries, arrays and numbers."""
    strays, members = old["strays"], old["in_mocks"]
    expected, bursts = strays["expected"][:-1], strays["bursts"]
    # Half of the strays came from the plate, and half from anywhere.
    pool = np.maximum(2 * expected / expected.sum() - 1 / len(expected), 0)
    rate = np.full(n_batches + 1, strays["typical"].sum() if strays["absent_cells"] else np.nan)
    log_rates = bursts["log_ratio"] + np.log(expected.sum())
    cross_talk = CrossTalk(rate, pool / pool.sum(), log_rates, bursts["exceedance"].clip(1e-300))
    profiles = old["reagents"]["profile"] if old["reagents"] else []
    reagents = tuple(_reagents(old["reagents"], profile, members) for profile in profiles)
    of_batch = np.arange(n_batches + 1) if reagents else np.full(n_batches + 1, -1)
    mock = members / members.sum()
    return Background(cross_talk, reagents, of_batch, mock, old["variant"], keeps_with_mock=False)


def _reagents(old: Section, profile: np.ndarray, members: np.ndarray) -> Reagents:
    """Version 1 had one profile, with one scatter, for contaminants that are in every library.

    Its sizes had a longer tail, and a real taxon lay anywhere above them. The numbers here are
    those at which the present laws come closest to its estimates.
    """
    taxa = np.flatnonzero(profile)
    doubted, each = old["unconfirmed"][taxa], np.ones(len(taxa))
    prevalence = np.where(doubted, priors.EXCEPTION, 0.99)
    reagent = Law(prevalence, np.log(profile[taxa]), 1.3 * old["scatter"] ** 2 * each)
    real = np.where(doubted | members[taxa], 1, old["also_real"][taxa])
    own = Law(real, np.log(0.3) * each, priors.OWN_SIZE[1] ** 2 * each)
    median, sd = priors.REAGENT_SIZE
    novel = Law(old["novel_total"] / median / 10, np.log(median), sd**2)
    usual = np.log(max(old["usual_share"], 1e-5) / (1 - old["usual_share"]))
    dilution = Dilution(
        old["log_odds"], old["slope"], old["law_sd"], usual, priors.LEVEL_SCATTER, np.nan
    )
    marker = choose_markers(1.0 * (real < 1), reagent)
    return Reagents(taxa, marker, reagent, own, novel, dilution)
