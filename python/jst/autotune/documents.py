"""The YAML files of a search: versioned, written atomically, and never trusted."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from jst.errors import FormatError, check_version
from jst.files import write_bytes

S = TypeVar("S")
T = TypeVar("T")

_VERSION = 1
_MOST_BYTES = 2**28
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_DAMAGE = (yaml.YAMLError, RecursionError, ValueError, TypeError, LookupError, OverflowError)


class _Loader(yaml.SafeLoader):
    """Refuses aliases, with which a few bytes can stand for gigabytes, and NaN."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise ValueError("it has an alias")
        node = super().compose_node(parent, index)
        if node and node.tag.endswith(":float") and "nan" in node.value.lower():
            raise ValueError("it has a NaN")
        return node


def write_document(path: Path, kind: str, content: msgspec.Struct) -> None:
    """Write a document of this kind."""
    document = {"format": _tag(kind), "version": _VERSION, **msgspec.to_builtins(content)}
    text = yaml.dump(
        document, Dumper=_DUMPER, sort_keys=False, default_flow_style=None, width=2**20
    )
    write_bytes(path, text.encode())


def read_document(path: Path, kind: str, schema: type[S], build: Callable[[S], T]) -> T:
    """Build something from a document of this kind. Raises FormatError."""
    remedy = "It was left as it is. Delete it, or name another file."
    try:
        if path.stat().st_size > _MOST_BYTES or not path.is_file():
            raise ValueError("it is too large, or no plain file")
        document = yaml.load(path.read_bytes(), _Loader)
        if not isinstance(document, dict) or document.get("format") != _tag(kind):
            raise FormatError(f"{path} is not a jst {kind}.", remedy)
        check_version(str(path), document.get("version"), _VERSION)
        return build(msgspec.convert(document, schema))
    except OSError as error:
        raise FormatError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    except _DAMAGE as error:
        cause = " ".join(str(error).split())[:200]
        raise FormatError(f"The {kind} {path} is damaged: {cause}.", remedy) from error


def _tag(kind: str) -> str:
    return f"jst-{kind.replace(' ', '-')}"
