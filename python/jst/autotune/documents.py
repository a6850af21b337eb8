"""The YAML files of a search: versioned, written atomically, and never trusted."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml

from jst.errors import FormatError, check_version
from jst.files import write_bytes

T = TypeVar("T")

_VERSION = 1
_MOST_BYTES = 2**28
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_DAMAGE = (yaml.YAMLError, RecursionError, ValueError, TypeError, LookupError, OverflowError)


class _Loader(yaml.SafeLoader):
    """Refuses aliases, with which a few bytes can stand for gigabytes."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise ValueError("it has an alias")
        return super().compose_node(parent, index)


def write_document(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    """Write a document of this kind. `content` must not hold one list or mapping twice."""
    document = {"format": _tag(kind), "version": _VERSION, **content}
    text = yaml.dump(
        document, Dumper=_DUMPER, sort_keys=False, default_flow_style=None, width=2**20
    )
    write_bytes(path, text.encode())


def read_document(path: Path, kind: str, build: Callable[[dict[str, Any]], T]) -> T:
    """Build something from a document of this kind. Raises FormatError."""
    remedy = "It was left as it is. Delete it, or name another file."
    try:
        if path.stat().st_size > _MOST_BYTES or not path.is_file():
            raise ValueError("it is too large, or no plain file")
        document = yaml.load(path.read_bytes(), _Loader)
        if not isinstance(document, dict) or document.get("format") != _tag(kind):
            raise FormatError(f"{path} is not a jst {kind}.", remedy)
        check_version(str(path), document.get("version"), _VERSION)
        return build(document)
    except OSError as error:
        raise FormatError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    except _DAMAGE as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        cause = " ".join(cause.split())[:200]
        raise FormatError(f"The {kind} {path} is damaged: {cause}.", remedy) from error


def _tag(kind: str) -> str:
    return f"jst-{kind.replace(' ', '-')}"


def field(mapping: Any, key: str, *types: type) -> Any:
    """A value that must have one of these types. Raises KeyError or TypeError."""
    value = mapping[key]
    if type(value) not in types or value != value:
        raise TypeError(f"'{key}' has a value of the wrong type")
    return value
