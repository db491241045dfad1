"""The user's secret key for digests of identifiers. It is stored in no run and no export.

Patient ids are short, so anyone who can compute their digests can recover them by enumeration.
"""

import os
import secrets
from pathlib import Path

from filelock import FileLock

KEY_FILE_VARIABLE = "RADT5_AUDIT_KEY_FILE"
_DEFAULT_KEY_FILE = "~/.config/radt5/audit.key"


def get_key_path() -> Path:
    """Returns the path of the key file, which the environment variable KEY_FILE_VARIABLE overrides."""
    return Path(os.path.expanduser(os.environ.get(KEY_FILE_VARIABLE) or _DEFAULT_KEY_FILE))


def read_key() -> bytes:
    """Returns the key, or b"" if the key file is missing or unreadable."""
    try:
        return get_key_path().read_bytes().strip()
    except OSError:
        return b""


def read_or_create_key() -> bytes:
    """Returns the key, and creates it on first use. Returns b"" if the key file cannot be written."""
    if key := read_key():
        return key
    path = get_key_path()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):  # Runs that start at the same time must use one key.
            if not read_key():
                path.touch(mode=0o600)
                path.write_text(secrets.token_hex(32))
    except OSError:
        return b""
    return read_key()
