"""The ways in which a received value that is not quite valid is still read. Each wraps the strict reader of a value."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

from acpgen.codec.errors import DecodeError, Omissions
from acpgen.codec.structs import Unlisted

Reader = Callable[[Any], Any]
"""Builds a typed value from parsed JSON, or raises DecodeError."""

_log = logging.getLogger("acpgen")


class UnknownVariant(DecodeError):
    """The value itself, and not something inside it, has a tag that its union does not list."""


def or_unlisted(listed: Reader) -> Reader:
    """Keep a string that an enum does not list, so that one new value does not fail the whole message."""

    def read(value: Any) -> Any:
        try:
            return listed(value)
        except DecodeError:
            if type(value) is not str:
                raise
            return Unlisted(value)

    return read


def default_on_error(inner: Reader, fallback: Callable[[], Any]) -> Reader:
    """An invalid value counts as omitted, and never as null, which would clear a patch field."""

    def read(value: Any) -> Any:
        try:
            return inner(value)
        except DecodeError:
            Omissions.latest = object()
            return fallback()

    return read


def default_on_null(inner: Reader, empty: Callable[[], Any]) -> Reader:
    """Null is the empty list or map. Any other invalid value still fails."""
    return lambda value: inner(empty() if value is None else value)


def default_on_unknown(inner: Reader, fallback: Any, place: str) -> Reader:
    """A variant that the union does not list is read as `fallback`. A listed one with a bad body still fails."""

    def read(value: Any) -> Any:
        try:
            return inner(value)
        except UnknownVariant:
            warn_once(f"a received {place} is of an unknown kind, and is read as {fallback}")
            return inner(fallback)

    return read


def report_skipped(inner: Reader, what: str, place: str) -> Reader:
    """Log when a list goes without some of its items, since the user may be waiting for them."""

    def read(value: Any) -> Any:
        items = inner(value)
        if items is not None and (skipped := len(value) - len(items)):
            _log.warning("left %d %s out of a received %s", skipped, what, place)
        return items

    return read


@cache
def warn_once(text: str) -> None:
    _log.warning("%s", text)
