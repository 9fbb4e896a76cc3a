"""QMIX, COMA and SQDDPG against answers worked out by hand."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.evaluation import evaluate_policy

from delayed_baselines.learners import COMA, QMIX, SQDDPG
from delayed_baselines.learners.teams.batch import Layout, lambda_returns
from delayed_baselines.learners.teams.coma import counterfactuals
from delayed_baselines.learners.teams.qmix import MonotonicMixer
from delayed_baselines.learners.teams.readout import batch_of
from delayed_plugins import Episodes
from delayed_wrappers import make_vec_env
from team_toys import Game, Secret, two_step_rule

LEARNERS = [QMIX, COMA, SQDDPG]
RANDOM = {"exploration_initial_eps": 1.0, "exploration_final_eps": 1.0}


def trained(learner, make, timesteps, seed=0, **options):
    envs = make_vec_env(make, 8, per_agent=True)
    options = {"passes": 8, "width": 32} | options
    return learner("MlpPolicy", envs, seed=seed, device="cpu", **options).learn(timesteps)


def scripted(states, *teams, n_states=1):
    """Slots' episodes through `states`. Each team is given as its agents' sequences of actions."""
    slots = [np.array(own) for team in teams for own in team]
    seen = np.eye(n_states, dtype="f")[list(states) * len(slots)]
    lengths, over = np.full(len(slots), len(states)), np.ones(len(slots), bool)
    actions = np.concatenate(slots)
    return Episodes(seen, actions, np.zeros(len(seen)), lengths, seen[: len(slots)], over, ~over)


def every_joint_action(n_agents):
    joint = np.array(list(itertools.product([0, 1], repeat=n_agents)))
    return joint, scripted([0], *joint[..., None])


def as_batch(agent, episodes):
    return agent.units.standardised(batch_of(episodes, agent.policy, agent.layout, None, None))


def greedy_return(agent, env):
    (seen, _), memory, total = env.reset(), None, 0
    while env.agents:
        actions, memory = agent.predict(seen, memory, deterministic=True)
        seen, rewards, *_ = env.step(actions)
        total += np.mean(list(rewards.values()))
    return total


def test_lambda_returns_bootstrap_at_a_cut_and_not_at_an_end():
    def table(rewards, is_cut):
        return torch.tensor([[0, 0, 0, r, 1, 1] for r in rewards] + [[0.0] * 5 + [is_cut]])

    batch = Layout(1, 1, 0, 1).batch([table([1, 2], 0), table([1, 2], 1), table([3], 1)])
    values = torch.tensor([10.0, 20, 40])[:, None, None].expand(3, 3, 1)
    found = lambda_returns(batch, values, gamma=0.5, td_lambda=0.25)[..., 0].T
    # G1 = 2 or 2 + 40 / 2, and G0 = 1 + (0.75 x 20 + 0.25 x G1) / 2. The short one: 3 + 20 / 2.
    assert found.tolist() == [[8.75, 2, 0], [11.25, 22, 40], [13, 20, 0]]


def two_step():
    return Game(two_step_rule, n_states=3)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("mixer", "reached"), [("monotonic", 8), ("additive", 7)])
def test_only_a_monotonic_mixer_finds_the_two_step_games_optimum(mixer, reached, seed):
    """As in the paper: full exploration, and one-step targets."""
    agent = trained(QMIX, two_step, 6000, seed, mixer=mixer, td_lambda=0, **RANDOM)
    assert greedy_return(agent, two_step()) == reached
    teams = [[[1, first], [0, second]] for first in (0, 1) for second in (0, 1)]
    batch = as_batch(agent, scripted([0, 2], *teams, n_states=3))
    own = (agent.policy.network(batch) * batch.actions).sum(3)
    values = agent.units.value(agent.critic(own, batch.central()))[1].detach().ravel()
    # The best additive fit to (0, 1, 1, 8) is its mean of 2.5, and 2 either way for each agent.
    expected = [0, 1, 1, 8] if mixer == "monotonic" else [-1.5, 2.5, 2.5, 6.5]
    np.testing.assert_allclose(values, expected, atol=0.7)


def test_the_teams_value_never_falls_as_an_agents_rises():
    torch.manual_seed(0)
    mixer, values = MonotonicMixer(Layout(4, 3, 2, 5), 16, 8), torch.randn(500, 4).requires_grad_()
    (5 * mixer(3 * values, 3 * torch.randn(500, 14))).sum().backward()
    assert (values.grad >= 0).all() and values.grad.std() > 0.1


def test_the_online_network_chooses_and_the_target_one_values():
    agent = QMIX("MlpPolicy", Game(None, 1), mixer="additive", gamma=1, td_lambda=0, device="cpu")
    for network, values in ((agent.policy.network, [0, 1, 2]), (agent.network_target, [0, 9, 5])):
        network.head.weight.data.zero_()
        network.head.bias.data = torch.tensor(values, dtype=torch.float)
    # The online network prefers choice 1, which the target values at 5. Choice 0 was taken.
    assert agent._loss(as_batch(agent, scripted([0, 0], [[0, 0]])))[0].item() == (1 - 5) ** 2


def three_way(state, actions):
    """The first two are paid 6 for both acting, and the third 2 for acting."""
    return None, 6 * actions[0] * actions[1] + 2 * actions[2]


@pytest.fixture(scope="module")
def coma():
    return trained(COMA, lambda: Game(three_way, 3), 4000, learning_rate=1e-9, **RANDOM)


def test_comas_advantage_is_against_the_agents_own_alternatives(coma):
    joint, episodes = every_joint_action(3)
    first, second, third = joint.T  # under a policy that is still even
    expected = np.stack([6 * second * (first - 0.5), 6 * first * (second - 0.5), 2 * third - 1], 1)
    np.testing.assert_allclose(coma.credit(episodes).reshape(-1, 3), expected, atol=0.25)


def test_comas_advantage_has_zero_mean_under_an_uneven_policy(coma):
    agent = COMA("MlpPolicy", Game(three_way, 3), width=32, device="cpu")
    agent.set_parameters(coma.get_parameters())
    agent.policy.network.head.weight.data.zero_()
    agent.policy.network.head.bias.data = torch.tensor([1, 0.2, 0.8]).log()
    advantages = agent.credit(every_joint_action(3)[1]).reshape(2, 2, 2, 3)
    assert np.abs(advantages).max() > 4
    for index in range(3):
        means = np.moveaxis(advantages[..., index], index, -1) @ [0.2, 0.8]
        np.testing.assert_allclose(means, 0, atol=1e-5)


@pytest.mark.parametrize("index", range(3))
def test_comas_critic_sees_the_others_actions_and_never_the_agents_own(coma, index):
    batch = as_batch(coma, every_joint_action(3)[1])
    actions = batch.actions.clone()
    actions[0, :, index] = 1 - actions[0, :, index]
    before, after = (
        counterfactuals(coma.critic, b) for b in (batch, replace(batch, actions=actions))
    )
    assert [torch.equal(before[:, :, i], after[:, :, i]) for i in range(3)] == [
        i == index for i in range(3)
    ]


@pytest.mark.parametrize("coalition_loss", [0, 1])
def test_sqddpgs_values_sum_to_the_teams_and_are_shapleys(coalition_loss):
    options = {"coalition_loss": coalition_loss, "critic_learning_rate": 2e-3, "batch_size": 128}
    agent = trained(SQDDPG, lambda: Game(three_way, 3), 9000, passes=24, **options, **RANDOM)
    joint, episodes = every_joint_action(3)
    values = agent.credit(episodes).reshape(-1, 3)
    np.testing.assert_allclose(values.sum(1), [three_way(0, a)[1] for a in joint], atol=0.5)
    if coalition_loss:
        # v(C) is the expected payoff given C's coins, and the mean of 2.5 is shared evenly.
        first, second, third = joint.T
        pair = [3 * (a - 0.5) * (b + 0.5) for a, b in ((first, second), (second, first))]
        np.testing.assert_allclose(values, np.stack([*pair, 2 * third - 1], 1) + 2.5 / 3, atol=0.4)


def test_sqddpg_finds_each_agents_best_continuous_action():
    def rule(state, actions):
        return None, -np.square(np.ravel(actions) - [2.5, 5]).sum()

    def make():
        return Game(rule, choices=spaces.Box(2, 6, (1,)))

    actions, _ = trained(SQDDPG, make, 5000, passes=16).predict(np.ones((2, 1)))
    np.testing.assert_allclose(actions.ravel(), [2.5, 5], atol=0.35)


@pytest.mark.parametrize("learner", LEARNERS)
def test_each_learns_spread_from_its_dense_reward(learner):
    """Random play earns about -26. The sweep stas-baselines trains for longer."""
    envs = make_vec_env("EpisodicSpread-v0", 16, 0, {"dense": True, "clock": True}, per_agent=True)
    agent = learner("MlpPolicy", envs, gamma=0.95, passes=8, memory="none", seed=0, device="cpu")
    assert evaluate_policy(agent.learn(150_000), envs, 1800)[0] > -24


@pytest.mark.parametrize("memory", ["lstm", "gru"])
def test_memory_carries_a_cue_that_has_gone(memory):
    class Cue(Game):
        def __init__(self):
            super().__init__(self.pay, n_states=3)
            self.cue = 0

        def reset(self, seed=None, options=None):
            infos, self.cue = super().reset()[1], 1 - self.cue
            self.place = 1 + self.cue
            return self.observe(), infos

        def pay(self, state, actions):
            # Nor can its own first action remind it: any but 0 is punished.
            return (0, -sum(actions)) if state else (None, sum(a == self.cue for a in actions))

    agent, env = trained(QMIX, Cue, 3000, memory=memory, exploration_fraction=0.8), Cue()
    assert [greedy_return(agent, env) for _ in range(2)] == [2, 2]


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize(("is_cut", "value"), [(True, 2), (False, 1)])
def test_a_cut_is_bootstrapped_through_and_an_end_is_not(learner, is_cut, value):
    """A reward of 1 for ever is worth 1 / (1 - gamma)."""
    agent = trained(
        learner,
        lambda: Game(lambda *_: (0 if is_cut else None, 1), limit=1),
        1600,
        gamma=0.5,
        memory="none",
    )
    assert team_value(agent, as_batch(agent, scripted([0], [[0], [0]]))) == pytest.approx(
        value, abs=0.15
    )


def team_value(agent, batch):
    if isinstance(agent, QMIX):
        output = agent.critic((agent.policy.network(batch) * batch.actions).sum(3), batch.central())
    elif isinstance(agent, COMA):
        output = (counterfactuals(agent.critic, batch) * batch.actions).sum(3)
    else:
        output = agent.critic(batch, batch.actions, torch.ones(1, 1, 2, 2).tril(-1)).sum(3)
    return agent.units.value(output)[0, 0, 0].item()


@pytest.mark.parametrize(("global_state", "values"), [(True, [0, 2]), (False, [1, 1])])
def test_the_critic_reads_the_environments_state_even_where_an_episode_is_cut(global_state, values):
    agent = trained(SQDDPG, Secret, 3200, gamma=0.5, global_state=global_state)
    states = {"coin": np.array([0, 1])}
    found = agent.credit(scripted([0], [[0], [0]], [[0], [0]]), states).reshape(2, 2).sum(1)
    np.testing.assert_allclose(found, values, atol=0.25)
