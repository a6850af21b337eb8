"""Writing files so that a failure leaves nothing half-written, and no input or secret is lost."""

from jst.files.atomic import atomic_folder, atomic_path, replace_folder, write_bytes
from jst.files.overwrite import refuse_overwrite, refuse_overwrites, same_file
from jst.files.paths import StrPath, descriptor_of, is_device, is_private, is_stream
from jst.files.secrets import set_aside, stored_format

__all__ = [
    "StrPath",
    "atomic_folder",
    "atomic_path",
    "descriptor_of",
    "is_device",
    "is_private",
    "is_stream",
    "refuse_overwrite",
    "refuse_overwrites",
    "replace_folder",
    "same_file",
    "set_aside",
    "stored_format",
    "write_bytes",
]
