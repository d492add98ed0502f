"""A few types from the sweep of causal models: a plain cache, and a sliding one with experts."""

from functools import partial

import pytest

from .trial import try_case


@pytest.mark.parametrize("name", ["ctrl", "gpt_oss"])
def test_one_graph_takes_an_empty_past_a_prompt_and_a_step(name):
    from .causal import build  # It is slow to import.

    assert try_case(partial(build, name))[:2] == ("right", "")
