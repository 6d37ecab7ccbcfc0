"""Saving a fitted model to a file, and loading it again."""

import os
from pathlib import Path
from typing import Any

from sklearn.utils.validation import check_is_fitted

from bayesml.estimator import Estimator
from bayesml.model import Model
from bayesml.posterior import Posterior
from bayesml.saving.archive import VERSION, damaged, read_archive, write_archive
from bayesml.saving.encoding import RecordDecoder, RecordEncoder, own_code_in
from bayesml.saving.migration import upgraded
from bayesml.saving.probe import Results, differences, probe
from bayesml.saving.records import NAMES


def save(fitted: Estimator | Posterior, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator or a `Posterior` to one file. If that fails or is killed, an earlier file stays whole.

    Your own functions and classes are not stored. `load` takes them again.

    Examples
    --------
    >>> import bayesml as bm, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     bm.save(bm.Perceptron().fit([[-1], [1]], ["no", "yes"]), f"{folder}/sign.bayesml")
    ...     bm.load(f"{folder}/sign.bayesml").predict([[3]]).tolist()
    ['yes']
    """
    if not isinstance(fitted, Estimator | Posterior) or type(fitted) not in NAMES:
        raise ValueError(
            f"save takes one of bayesml's fitted estimators, or a Posterior; got a {type(fitted).__name__}. Of a "
            "pipeline or a search, save the bayesml step alone, or pickle the whole."
        )
    if isinstance(fitted, Estimator):
        check_is_fitted(fitted)
    encode = RecordEncoder()
    manifest = {"fitted": encode(fitted), "own code": [_kind_of(code) for code in encode.own_code]}
    manifest["probe"] = encode(probe(fitted, VERSION) if encode.own_code else {})
    write_archive(Path(path), manifest, encode.arrays)


def load(path: str | os.PathLike[str], model: Any = None) -> Any:
    """Read what `save` wrote. Nothing in the file is run.

    Parameters
    ----------
    path : str or path
    model : Model, estimator or function, optional
        Needed if the fit used your own code: the `Model`, or else the estimator as you constructed it, or the kernel or
        likelihood alone. It is tried on made-up inputs, and refused unless it gives what it gave when it was saved.
    """
    path = Path(path)
    manifest, arrays = read_archive(path)
    wanted = manifest.get("own code", [])
    own_code = own_code_in(model) if wanted else []
    if (given := [_kind_of(code) for code in own_code]) != wanted:
        raise ValueError(
            f"{str(path)!r} was fitted with your own code ({', '.join(wanted)}), which a file does not hold. Pass it "
            f"again, as bm.load(path, model=...). {'' if model is None else f'That holds {_or_none(given)}.'}".strip()
        )
    try:
        if manifest["version"] == 1:
            manifest["fitted"], arrays = upgraded(manifest["fitted"], arrays)
        decode = RecordDecoder(arrays, own_code)
        fitted, saved = decode(manifest["fitted"]), decode(manifest["probe"])
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise damaged(path) from error
    if wanted:
        _require_same_code(path, fitted, saved, manifest["version"])
    return fitted


def _or_none(kinds: list[str]) -> str:
    return ", ".join(kinds) or "none"


def _kind_of(code: object) -> str:
    """A piece of the user's code, as a file and its messages name it."""
    if isinstance(code, type):
        return f"the class {code.__name__}"
    return f"a {type(code).__name__}" if isinstance(code, Model) or hasattr(code, "predict") else "a function"


def _require_same_code(path: Path, fitted: Estimator | Posterior, saved: Results, version: int) -> None:
    mismatch = f"model= is not what {str(path)!r} was fitted with"
    try:
        changed = differences(saved, probe(fitted, version), version)
    except ValueError as error:
        raise ValueError(f"{mismatch}. {error}") from error
    if changed:
        raise ValueError(f"{mismatch}: it differs in {', '.join(changed[:4])}.")
