"""A ZPE Nodegrid behind real SSH. It shares no code with the product, so each checks the other."""

import warnings

# asyncssh mentions key types that cryptography is retiring. The emulator uses none of them.
warnings.filterwarnings("ignore", message=".* is deprecated", module=r"asyncssh\.")
