"""Tries each mutant in a fork of its own. No file is changed.

A mutant in a function's body replaces that function's code, after the tests have been collected,
and only the tests that reach its statement run. Any other has to be there on import.
"""

import ast
import gc
import importlib.util
import os
import pickle
import resource
import sys
import tempfile
import traceback
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, SimpleNamespace

import pytest

from tests.support import sandbox

# What a property test finds depends on the release of Hypothesis, so only the other tests count.
_OPTIONS = ["-x", "-qq", "--capture=no", "-m", "not slow and not hypothesis"]
_OPTIONS += ["-p", "no:cacheprovider", "-p", "no:logging", "--disable-warnings"]
_MEMORY = 2 * 1024**3


def survivors(path, tree, mutants, tests):
    """The names of the mutants with which all of the tests pass."""
    assert sandbox.is_inside()
    in_functions = _Functions(path, tree, [mutant for mutant in mutants if mutant.function])
    result = _forked(lambda: in_functions.result if _passes(tests, in_functions) else None)
    if result:
        found, usual, modules = result
        others = [mutant for mutant in mutants if not mutant.function]
        more = others and _forked(lambda: _on_import(path, tree, others, tests, usual, modules))
        if more is not None:
            return found + more
    sys.exit(f"the tests of {path} fail without any mutant")


def _on_import(path, tree, mutants, tests, usual, modules):
    """The survivors; None if the tests fail by themselves."""
    # Whatever can be imported without the module is loaded once, for all of its mutants.
    name = path.removesuffix(".py").replace("/", ".")
    sys.modules[name] = None
    for other in modules:
        if not other.startswith(("tests.", "test_")):
            with suppress(ImportError):
                importlib.import_module(other)
    del sys.modules[name]
    gc.freeze()

    def passes(source):
        class Loader(SourceFileLoader):
            def get_code(self, name):
                return compile(source(tree), self.path, "exec")

        loader = Loader(name, os.path.abspath(path))
        spec = importlib.util.spec_from_file_location(name, loader.path, loader=loader)
        finder = SimpleNamespace(find_spec=lambda wanted, *_: spec if wanted == name else None)
        sys.meta_path.insert(0, finder)
        return _passes(tests, options=["--tb=no"])

    if not _lives(usual, passes, lambda unchanged: unchanged):
        return None
    return [mutant.name for mutant in mutants if _lives(usual, passes, mutant.planted_in)]


def _forked(work):
    """What `work` returns in a child process; None if that dies."""
    reading, writing = os.pipe()
    sys.stdout.flush()
    if (pid := os.fork()) == 0:
        try:
            with open(writing, "wb") as pipe:
                pickle.dump(work(), pipe)
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        result = pipe.read()
    os.waitpid(pid, 0)
    return pickle.loads(result) if result else None


def _lives(usual, trial, *arguments):
    """A mutant that loops for ever is ended once it has used several times the `usual` CPU time."""

    def confined():
        resource.setrlimit(resource.RLIMIT_CPU, (2 + int(4 * usual),) * 2)
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        return trial(*arguments)

    return _forked(confined)


def _passes(tests, *plugins, options=()):
    with tempfile.TemporaryDirectory() as folder:
        arguments = [*_OPTIONS, *options, f"--basetemp={folder}/tests", *tests]
        return pytest.main(arguments, list(plugins)) == pytest.ExitCode.OK


class _Functions:
    """A plugin for pytest, in place of its loop over the tests."""

    def __init__(self, path, tree, mutants):
        self._file, self._tree, self._mutants = os.path.abspath(path), tree, mutants
        # The survivors, the CPU time of collecting and running all tests, and the modules loaded.
        self.result = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session):
        # In a fork too, so that each mutant meets tests that have never run.
        reached = _forked(lambda: [self._lines_reached(item) for item in session.items])
        used = os.times()
        usual, survivors = used.children_user + used.children_system, []
        self.result = survivors, usual + used.user + used.system, list(sys.modules)
        # The tests have to pass within a mutant's limits too, or each would count as killed.
        if not reached or session.testsfailed or not _lives(usual, _all_pass, session.items):
            pytest.exit("no test has run, or one has failed", pytest.ExitCode.TESTS_FAILED)
        self._functions = [
            found
            for found in gc.get_objects()
            if type(found) is FunctionType and found.__code__.co_filename == self._file
        ]
        gc.freeze()
        for mutant in self._mutants:
            lines = range(mutant.statement.lineno, mutant.statement.end_lineno + 1)
            pairs = zip(session.items, reached, strict=True)
            items = [item for item, seen in pairs if not seen.isdisjoint(lines)]
            if not items or _lives(usual, self._passes, mutant, items):
                survivors.append(mutant.name)
        return True

    def _lines_reached(self, item):
        lines = set()

        def trace(frame, event, _):
            if frame.f_code.co_filename != self._file:
                return None
            lines.add(frame.f_lineno)
            return trace

        sys.settrace(trace)
        _run(item)
        sys.settrace(None)
        return lines

    def _passes(self, mutant, items):
        """A mutant that cannot be planted survives: no fault of ours may count as a kill."""
        try:
            self._plant(mutant)
        except Exception:
            return True
        return _all_pass(items)

    def _plant(self, mutant):
        top = next(n for n in self._tree.body if n.end_lineno >= mutant.function.end_lineno)
        module = compile(ast.Module([mutant.planted_in(top)], []), self._file, "exec")
        changed = {(code.co_qualname, code.co_firstlineno): code for code in _all_code(module)}
        for function in self._functions:
            code = function.__code__
            if code.co_name == mutant.function.name:
                function.__code__ = changed.get((code.co_qualname, code.co_firstlineno), code)


def _all_code(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _all_code(constant)


def _all_pass(items):
    try:
        for item in items:
            _run(item)
    except BaseException:
        return False
    return True


def _run(item):
    item.ihook.pytest_runtest_setup(item=item)
    item.runtest()
    item.ihook.pytest_runtest_teardown(item=item, nextitem=None)
