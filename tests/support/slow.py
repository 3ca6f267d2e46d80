"""A pytest plugin: tests marked `slow` run only with `--slow`."""


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Also run the slow fault tests.")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: runs only with --slow")


def pytest_collection_modifyitems(config, items):
    if not config.option.slow:
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
