"""
An emulated ZPE Nodegrid behind a real SSH server.

It shares no code with the product, so that a mistake in one shows up against the other.
"""

import warnings

# Importing asyncssh warns about key types that cryptography has deprecated. The emulator uses none of them.
warnings.filterwarnings("ignore", message=".* is deprecated", module=r"asyncssh\.")
