import pytest

# So that an assertion that fails inside a shared helper shows its values.
pytest.register_assert_rewrite("support")
