import pytest

# So that an assert in a helper shows its values, as one in a test does.
pytest.register_assert_rewrite("t", "tests")

pytest_plugins = ["tests.emulator.fixtures"]
