from collections import defaultdict

import gymnasium as gym
import numpy as np
import pytest

from delayed_envs.alice_bob.layout import SHIPPED
from delayed_envs.alice_bob.task import AliceBob

ID = "delayed_envs:AliceBob-v0"
RIGHT, LEFT, UP, DOWN = range(4)
SOLUTION = [[0, 2, 3, 3, 3, 3, 1, 0, 0, 0, 0, 0], [1, 1, 3, 3, 0, 0, 1, 3, 3, 0, 3, 3]]
MAP = SHIPPED["default"].read_text()
ROWS = MAP.split()
SMALL = "Pa#Q\n#T#A\n#..."


def play(moves, **options):
    env = gym.make(ID, **options)
    env.reset()
    return [env.step(pair) for pair in np.transpose(moves)]


def transitions(layout, max_steps):
    """Every running state that can be reached, with its 16 successors, from the kernel."""
    task, joint = AliceBob(16, max_steps, layout=layout), np.array(list(np.ndindex(4, 4)))
    start = (*task.layout.starts.tolist(), 0)
    table, frontier = {}, [start]
    while frontier:
        if (state := frontier.pop()) in table or state == "won":
            continue
        task.reset(np.ones(16, bool))
        task.states["positions"], task.states["keys"] = state[:2], state[2]
        task.step(joint)
        columns = (task.states[name].tolist() for name in ("positions", "keys", "succeeded"))
        table[state] = [
            "won" if won else (*at, keys) for at, keys, won in zip(*columns, strict=True)
        ]
        frontier += table[state]
    return start, table


def test_a_random_policy_has_the_exact_stage_probabilities():
    start, table = transitions("default", 40)
    assert len(table) == 1978
    chances, found = {start: 1.0}, {}
    for time in range(1, 101):
        after = defaultdict(float, won=chances.pop("won", 0.0))
        for state, chance in chances.items():
            for successor in table[state]:
                after[successor] += chance / 16
        chances = after
        has = [sum(p for s, p in after.items() if s == "won" or s[2] & bit) for bit in (1, 2)]
        found[time] = *has, after["won"]
    assert found[11][2] == 0 < found[12][2]
    assert found[25] == pytest.approx((0.604720, 0.020335, 0.00005563), rel=1e-4)
    assert found[40] == pytest.approx((0.799114, 0.066721, 0.00094101), rel=1e-5)
    assert found[100] == pytest.approx((0.986600, 0.322766, 0.036405), rel=2e-5)


def test_the_large_map_takes_more_steps_and_fits_the_default_limit():
    start, table = transitions("large", 40)
    reached, steps = {start}, 0
    while "won" not in reached:
        reached, steps = {after for state in reached for after in table[state]}, steps + 1
    assert steps == 19


def test_the_whole_reward_is_paid_on_the_last_step():
    steps = play(SOLUTION)
    assert [step[1:4] for step in steps] == [(0, False, False)] * 11 + [(199.8, True, False)]
    assert steps[-1][4] == {"keys_taken": 2, "is_success": True, "bumps": 1}
    assert [step[1] for step in play(SOLUTION, dense=True)] == [0, -0.2] + [0] * 9 + [200]
    *_, (_, reward, ended, cut, info) = play([[UP] * 40] * 2)
    assert (reward, ended, cut, info["is_success"]) == (pytest.approx(-16), True, False, False)


def test_raw_observations_and_state_are_the_authors():
    env = gym.make(ID, obs_mode="raw").unwrapped
    assert env.reset()[0].tolist() == [
        [1, 1, 1, 1, 5, 0, 1, 0, 0, 1, 1, 0, -6, -2, -4, -4, 0, 1, 0],
        [1, 1, 1, 0, 6, 1, 0, 0, 1, 1, 7, 0, 6, -2, 2, -4, 6, 1, 0],
    ]
    codes = dict(zip("#AB.abPQT", [1, 1, 1, 0, 2, 3, 5, 6, 7], strict=True))
    assert env.state().tolist() == [codes[symbol] for symbol in "".join(ROWS)]
    seen = np.array([step[0] for step in play(SOLUTION, obs_mode="raw")])
    assert seen[:, 0, 18].tolist() == [0, -1, 0, 0, 0, 0, 3, 0, 0, 0, 0, 0]
    assert seen[:, 1, 18].tolist() == [0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 7]
    assert not seen[3:, :, 13:15].any() and seen[:, 0, 17].tolist() == [1] * 4 + [0] * 8


def test_flat_observations_tell_all_states_apart():
    envs, seen = gym.make_vec(ID, 64), {}
    envs.reset(seed=0)
    envs.action_space.seed(0)
    for _ in range(39):
        observations = envs.step(envs.action_space.sample())[0]
        assert observations in envs.observation_space
        for rows, state in zip(observations, envs.task.states, strict=True):
            for agent, row in enumerate(rows):
                truth = agent, *state["positions"].tolist(), state["keys"]
                assert seen.setdefault(row[:-2].tobytes(), truth) == truth
    assert len(seen) == len(set(seen.values())) > 300


def test_a_door_opens_on_the_step_after_its_key_and_both_must_be_out():
    # Bob, who moves first, takes the key as Alice walks into its door.
    steps = play([[RIGHT, DOWN], [DOWN, DOWN]], layout=SMALL)
    assert [step[2] for step in steps[:2]] == [False, True] and steps[1][4]["bumps"] == 1
    steps = play([[RIGHT, DOWN], [UP, UP]], layout=SMALL)
    assert not steps[-1][2]  # on the treasure, with Alice still inside


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + MAP.replace("\n", "\r\n"),
        "\n\n" + "\n\n".join(f"    {' '.join(row)}  " for row in ROWS),
        "\n".join(",".join(row) for row in ROWS) + "\n,,,,\n",
        "\n".join("\t".join(f'"{cell}"' for cell in row) for row in ROWS),
        MAP.replace("P", "p").replace("Q", "q").replace("T", "t"),
    ],
)
def test_a_map_as_people_save_it_is_the_clean_one(content, tmp_path):
    (path := tmp_path / "my map.txt").write_bytes(content.encode())
    for layout in (path, str(path)):
        assert np.array_equal(AliceBob(1, layout=layout).layout.cells, AliceBob(1).layout.cells)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("My map\n" + MAP, "Line 1 of the map has 'M'"),
        (MAP.replace(".", " "), "Line 2 of the map has 5 cells.*not as a blank"),
        (MAP.replace("Q", "."), "needs one Q, and has 0"),
        (MAP.upper(), "needs one a, and has 0"),
        (MAP.replace("#b", "#.").replace("B", "#"), "No episode can succeed"),
        ("PQ" + "." * 50 + "T\n", "51 steps or more, and max_steps is 40"),
        ("PQT" + "." * 70 + "\n", "1 to 64 rows"),
        ("larg", "default and large, or a file"),
        (3, "must be a text map"),
    ],
)
def test_a_bad_map_is_refused_with_the_cause(layout, message):
    with pytest.raises(ValueError, match=message):
        gym.make(ID, layout=layout)
