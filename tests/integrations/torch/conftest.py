from tests.loop.conftest import either_path, in_own_folder, no_warning, warned  # noqa: F401
