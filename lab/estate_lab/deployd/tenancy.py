"""The stand-in for ``tenancy-mint-grant``. As a script: LEDGER HOST. It notes each grant in the ledger."""

from __future__ import annotations

import base64
import json
import secrets
import sys
import time
from pathlib import Path


def mint_grant(host: str, lifetime: float = 3600) -> str:
    claims = json.dumps({"sub": host, "exp": time.time() + lifetime}).encode()
    return f"grant.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.{secrets.token_hex(16)}"


if __name__ == "__main__":
    ledger, host = sys.argv[1:]
    with Path(ledger).open("a") as file:
        print(host, minted := mint_grant(host), file=file)
    print(minted)
