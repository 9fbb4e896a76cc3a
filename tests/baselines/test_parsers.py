"""Our parsers give a result or a ValueError, which the command line turns into one line."""

import contextlib
import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from delayed_baselines.arguments import UsageError, parse_pairs, parse_value
from delayed_baselines.sweeps.plan import plan
from delayed_baselines.sweeps.spec import parse_sweep
from delayed_envs.dialogue.tables import read_pairs

KEYS = """env algo method seeds steps grid tune tuning_seeds candidates tuning_on name label window
    env_kwargs algo_kwargs method_kwargs wrappers solved gamma delay"""
NAMES = st.sampled_from(KEYS.split())
WORDS = st.sampled_from(["CartPole-v1", "ppo", "trt", "none", "trt+n-step", "", "1e3", "a:b"])
TOML = st.recursive(
    WORDS | st.integers(-1, 3) | st.floats() | st.booleans() | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)


def text_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=14).map("".join)


@given(st.dictionaries(NAMES, TOML, max_size=2), st.dictionaries(NAMES, TOML, max_size=1))
def test_a_sweep_file(top, of_task):
    with contextlib.suppress(ValueError):
        table = {"env": {"name": "CartPole-v1"} | of_task, "steps": 10} | top
        assert all(arm[0].choices["steps"] >= 1 for arm in plan(parse_sweep(table, None, {})))


@given(
    st.lists(text_of(*"a.=,'\"[](){}:1e-_ \\\0", "True", "1j", "**", "a=", "9" * 400), max_size=3)
)
def test_typed_options(pairs):
    with contextlib.suppress(ValueError, UsageError):
        assert len(parse_pairs(pairs)) <= len(pairs)


@given(st.recursive(st.integers() | st.booleans() | st.none(), st.lists, max_leaves=5))
def test_a_literal_reads_back(value):
    assert parse_value(repr(value)) == value


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl"])
@given(text=text_of(*',;\t\n\r"{}[]:\0 ', "source", "reply", '"source"', '"reply"', "hi", "1"))
def test_a_corpus(suffix, text, tmp_path_factory):
    (path := tmp_path_factory.getbasetemp() / f"any{suffix}").write_text(text, "utf-8")
    with contextlib.suppress(ValueError):
        assert all(isinstance(line, str) for pair in read_pairs(path) for line in pair)


@given(
    pairs=st.lists(st.tuples(*[text_of(*',;\n" ', "hi").map("a{}z".format)] * 2), min_size=1),
    separator=st.sampled_from(",;\t"),
)
def test_a_table_reads_back(pairs, separator, tmp_path_factory):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([("source", "reply"), *pairs])
    (path := tmp_path_factory.getbasetemp() / "pairs.csv").write_bytes(text.getvalue().encode())
    assert read_pairs(path) == pairs
