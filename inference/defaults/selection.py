"""All the trials of the study, and the choice of some by name."""

from collections.abc import Sequence
from fnmatch import fnmatch

from inference.defaults import blanks, ratings, tables, text, thresholds, truth
from inference.defaults.peers import Peers
from inference.defaults.trials import Trial

PARTS = (tables, blanks, text, ratings, truth, thresholds)


def select(names: Sequence[str], cache: Peers) -> list[Trial]:
    """The trials of any named model on any named case. With no model named they all run, and so with the cases.

    A case's name is any run of whole steps in its path. Either name may be a pattern, like "Gaussian*".
    """
    trials = [trial for part in PARTS for trial in part.trials(cache)]
    models = {name: {trial.model for trial in trials if fnmatch(trial.model, name)} for name in names}
    cases = {name: {trial.case for trial in trials if fnmatch(f"/{trial.case}/", f"*/{name}/*")} for name in names}
    if unknown := [name for name in names if not models[name] and not cases[name]]:
        raise ValueError(f"No model or case is called {unknown[0]!r}. --list shows them all.")
    models, cases = set().union(*models.values()), set().union(*cases.values())
    return [trial for trial in trials if (not models or trial.model in models) and (not cases or trial.case in cases)]
