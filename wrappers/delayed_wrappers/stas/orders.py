"""Orders in which agents join a coalition.

Those before an agent in a uniformly random order are a coalition C with Shapley's weight,
|C|! (N - |C| - 1)! / N!. A fair coin for each agent would give Banzhaf's weights instead.
"""

import numpy as np


def draw_orders(rng: np.random.Generator, batch: int, count: int, n_agents: int) -> np.ndarray:
    """(batch, count, agents): `count` orders, each uniform, and together evenly spread.

    They are one order's rotations and then their reverses. So N of them put every agent in every
    place once, and 6 are all the orders of 3 agents.

    >>> sorted(draw_orders(np.random.default_rng(0), 1, 3, 3)[0, :, 0].tolist())
    [0, 1, 2]
    """
    rounds = -(-count // (2 * n_agents))
    shuffled = rng.random((batch, rounds, n_agents)).argsort()
    places = np.arange(n_agents)
    rotations = shuffled[:, :, (places + places[:, None]) % n_agents]
    orders = np.concatenate([rotations, rotations[..., ::-1]], 2)
    return np.ascontiguousarray(orders.reshape(batch, -1, n_agents)[:, :count])
