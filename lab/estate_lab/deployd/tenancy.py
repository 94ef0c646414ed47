"""
The stand-in for ``tenancy-mint-grant``.

Run as ``tenancy.py LEDGER HOST``, it prints a new grant, and appends the host and grant to the file LEDGER.
"""

from __future__ import annotations

import base64
import json
import secrets
import sys
import time
from pathlib import Path


def mint_grant(host: str, lifetime: float = 3600) -> str:
    """Return a grant that is shaped like a JWT, and expires after ``lifetime`` seconds."""
    claims = json.dumps({"sub": host, "exp": time.time() + lifetime}).encode()
    return f"grant.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.{secrets.token_hex(16)}"


if __name__ == "__main__":
    ledger, host = sys.argv[1:]
    grant = mint_grant(host)
    with Path(ledger).open("a") as file:
        print(host, grant, file=file)
    print(grant)
