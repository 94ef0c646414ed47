import pytest

pytest.register_assert_rewrite("tests.contract.contract", f"{__name__}.hosts")
