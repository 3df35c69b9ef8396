"""Reading a token, key or password from a file."""

from pathlib import Path

from fleet_api.errors import InputError

# Far more than any credential. Without a bound, a path such as /dev/zero would be read for ever.
_MOST_CHARACTERS = 1024 * 1024


def read_secret(path: Path, *, missing_ok: bool = False) -> str:
    """Returns the text without the byte order mark and white space that editors add. No error quotes the content."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(_MOST_CHARACTERS).strip()
    except OSError as error:
        if missing_ok and isinstance(error, FileNotFoundError):
            return ""
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
