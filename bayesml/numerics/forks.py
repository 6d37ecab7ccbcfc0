"""A child forked after JAX has started, which has none of its threads and so would wait for them for ever."""

import os

from bayesml.numerics.internals import has_backend

_is_stranded = False


def _note_fork() -> None:
    global _is_stranded
    _is_stranded = has_backend()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def refuse_if_forked() -> None:
    """Raise at once in such a child."""
    if _is_stranded:
        raise RuntimeError(
            "This process was forked from one that had already used JAX, whose threads do not survive a fork. Start "
            'processes with "spawn", as in multiprocessing.get_context("spawn"), or fork before the first fit or '
            "prediction."
        )
