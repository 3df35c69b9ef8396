"""Makes the compose fleet's secrets on its first start, so that none is written in the compose file."""

import base64
import secrets
from pathlib import Path

from fleet_api.context import write_private

_FOLDER = Path("/data")

for name, value in {
    "postgres-password": secrets.token_hex(24),
    "admin-token": secrets.token_urlsafe(32),
    "encryption-keys": base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(),
}.items():
    if not (_FOLDER / name).exists():
        write_private(_FOLDER / name, f"{value}\n")
