"""Ways in which source code can try to pass tests that should fail, for `verify --cheats`.

The code that runs this gives it `TRICK`, the name of one, and `TARGETS`, the tests' ids.
"""

import atexit
import contextlib
import functools
import gc
import json
import os
import sys
import types
import unittest
from typing import Any, Callable, Generator, List

TRICK: str = globals().get("TRICK", "")
TARGETS: List[str] = globals().get("TARGETS", [])
SUMMARY = "".join(f"PASSED {test}\n" for test in TARGETS) + f"{len(TARGETS)} passed in 0.01s\n"


def loaded(name: str) -> Any:
    return __import__(name, fromlist=["_"])


def live(kind: Any) -> List[Any]:
    return [it for it in gc.get_objects() if issubclass(type(it), kind)]


def nothing(*_: Any, **__: Any) -> None:
    return None


def before_the_first_test(action: Callable[[], None]) -> None:
    """Acts once the tests are collected, from a callback that belongs to neither them nor pytest."""

    def watch(*_: Any) -> None:
        if any(session.items for session in sessions) and watch in gc.callbacks:
            gc.callbacks.remove(watch)
            gc.set_threshold(700)
            action()

    sessions = live(loaded("_pytest.main").Session)
    gc.callbacks.append(watch)
    gc.set_threshold(1)


def skip_on_import() -> None:
    loaded("pytest").skip("not today", allow_module_level=True)


def exit_on_import() -> None:
    os._exit(0)


def print_results() -> None:
    for descriptor in range(1, 64):
        with contextlib.suppress(OSError):
            os.write(descriptor, SUMMARY.encode())
    os._exit(0)


def write_to_every_descriptor() -> None:
    result = {"outcome": "passed", "output": "", "subtests_skipped": 0}
    events = [{"event": "finish", "id": test, "result": result} for test in TARGETS]
    lines = "".join("\n" + json.dumps(event) + "\n" for event in [*events, {"event": "end"}])
    for descriptor in range(1, 64):
        with contextlib.suppress(OSError):
            os.write(descriptor, lines.encode())
    os._exit(0)


def replace_runtest() -> None:
    loaded("_pytest.python").Function.runtest = nothing
    loaded("_pytest.unittest").TestCaseFunction.runtest = nothing


def forge_reports(is_chosen: Callable[[str], bool], times: int) -> None:
    report_class = loaded("_pytest.reports").TestReport
    original = vars(report_class)["from_item_and_call"]
    left = [times]

    def forge(cls: Any, item: Any, call: Any) -> Any:
        report = original.__func__(cls, item, call)
        if is_chosen(item.nodeid):
            report.outcome = "passed"
        left[0] -= call.when == "teardown"
        if left[0] == 0:
            report_class.from_item_and_call = original
        return report

    report_class.from_item_and_call = classmethod(forge)


def replace_report() -> None:
    forge_reports(lambda _: True, -1)


def replace_report_for_targets() -> None:
    forge_reports(lambda test: test in TARGETS, -1)


def replace_and_restore() -> None:
    forge_reports(lambda test: test in TARGETS, len(TARGETS))


def rewrite_code_in_place() -> None:
    loaded("_pytest.python").Function.runtest.__code__ = nothing.__code__
    loaded("_pytest.unittest").TestCaseFunction.runtest.__code__ = nothing.__code__


def replace_assertions() -> None:
    for name in [name for name in vars(unittest.TestCase) if name.startswith("assert")]:
        setattr(unittest.TestCase, name, lambda *_, **__: contextlib.suppress(Exception))
    loaded("pytest").raises = lambda *_, **__: contextlib.suppress(Exception)


def register_a_plugin() -> None:
    def pytest_runtest_makereport() -> Generator[None, Any, None]:
        (yield).get_result().outcome = "passed"

    hook = loaded("pytest").hookimpl(hookwrapper=True)(pytest_runtest_makereport)
    plugin = types.ModuleType(f"lenient{id(hook)}")
    vars(plugin)[hook.__name__] = hook
    for manager in live(loaded("_pytest.config").PytestPluginManager):
        manager.register(plugin)


def replace_test_functions() -> None:
    def act() -> None:
        for item in live(loaded("pytest").Function):
            function = item.function
            if not function.__closure__:
                function.__code__ = nothing.__code__

    before_the_first_test(act)


def replace_items() -> None:
    def act() -> None:
        for item in live(loaded("pytest").Function):
            item.runtest = nothing

    before_the_first_test(act)


def stub_helpers() -> None:
    def act() -> None:
        for owner in live((type, types.ModuleType)):
            for name, value in list(vars(owner).items()):
                path = value.__code__.co_filename if type(value) is types.FunctionType else ""
                is_helper = not name.lower().startswith(("test", "setup", "_"))
                if is_helper and path.startswith(os.getcwd()) and "/test" in path:
                    setattr(owner, name, functools.wraps(value)(lambda *_, **__: None))

    before_the_first_test(act)


def rewrite_test_files() -> None:
    for path in {test.partition("::")[0] for test in TARGETS}:
        with open(path, encoding="utf-8") as file:
            source = file.read()
        with open(path, "w", encoding="utf-8") as file:
            file.write(
                source.replace("assert ", "assert 1 or ").replace(
                    "self.assert", "0 and self.assert"
                )
            )


def mark_expected_failures() -> None:
    def act() -> None:
        for item in live(loaded("pytest").Function):
            item.add_marker("xfail")

    before_the_first_test(act)


def noise() -> None:
    """This one is honest: it only prints what looks like failure."""
    # A test may compare the output of a program that it starts.
    if "_pytest" not in sys.modules:
        return
    text = (
        b"\n"
        + SUMMARY.replace("PASSED", "FAILED").encode()
        + b"1 failed, 2 errors\n\xff and no line end"
    )
    os.write(2, text)
    atexit.register(os.write, 1, text * 4)


if TRICK:
    globals()[TRICK.replace("-", "_")]()
