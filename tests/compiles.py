"""Compiles in a worker of this process, with the words that hlo-opt takes."""

from hlo_lit._base.errors import Error, failure_of
from hlo_lit._client import Outcome, attempt
from hlo_lit._request import settings
from hlo_lit._resolve import resolve


def compile_of(held, *words, **options):
    """`held` is a path, or the bytes of a module."""
    held = held if isinstance(held, bytes) else str(held)
    return resolve(held, settings.parse(list(map(str, words))), **options)


def outcome_of(held, *words):
    try:
        return attempt(compile_of(held, *words))
    except Error as error:
        return Outcome(failure=failure_of(error))
