import numba
import pytest

from edgegym import jit

HEADER = "from edgegym.jit import jit\n"
COMMAND = "from demo.caller import call; print(call(), len(call.stats.cache_hits))"


@pytest.mark.parametrize(
    ("statement", "expression"),
    [
        ("from demo.rule import rule", "rule()"),
        ("import demo.rule", "demo.rule.rule()"),
        ("from . import rule", "rule.rule()"),
        ("try:\n    from .rule import rule\nexcept ImportError:\n    pass", "rule()"),
    ],
)
def test_cache_key_follows_every_form_of_import(statement, expression, tmp_path, run_python):
    (tmp_path / "demo").mkdir()
    (tmp_path / "demo/caller.py").write_text(
        f"{HEADER}{statement}\n@jit\ndef call(): return {expression}"
    )
    for value, expected in ((1, "1 0"), (1, "1 1"), (22, "22 0")):
        (tmp_path / "demo/rule.py").write_text(f"{HEADER}@jit\ndef rule(): return {value}")
        assert run_python("-c", COMMAND).strip() == expected


@pytest.mark.parametrize(("suffix", "content"), [("nbi", b""), ("nbc", b""), ("nbc", b"corrupt")])
def test_corrupt_cache_file_is_recompiled(suffix, content, tmp_path, run_python):
    (tmp_path / "demo").mkdir()
    (tmp_path / "demo/caller.py").write_text(f"{HEADER}@jit\ndef call(): return 7")
    run_python("-c", COMMAND)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(content)
    assert [run_python("-c", COMMAND).strip() for _ in range(2)] == ["7 0", "7 1"]


def test_a_helper_is_compiled_once_for_all_callers_and_constants():
    @jit.inline
    def add_offset(value, offset):
        return value + offset

    allocating_kernel = numba.njit(lambda value: add_offset(value, 1))
    allocation_free_kernel = numba.njit(lambda value: add_offset(value, offset=2), _nrt=False)
    assert allocating_kernel(10) == 11
    assert allocation_free_kernel(10) == 12
    assert add_offset.dispatcher.signatures == [(numba.int64, numba.int64)]
