"""``python -m saltext_estate`` prints the folder of SLS files, for ``file_roots``."""

from .loader import sls_dir

print(sls_dir())
