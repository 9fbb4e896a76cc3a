import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from delayed_baselines.dialogue import reply, score_replies
from delayed_baselines.learners import PublishedRainbow, PublishedSupervised, Rainbow, Supervised
from delayed_plugins.tokens import END
from delayed_wrappers import DialogueExtractor, TRTWrapper, make_vec_env, wrap
from dialogue_toys import BEST, write_corpus
from simulated_gpu import DEVICE, SimulatedGPU

SMALL = {"embedding": 16, "width": 32, "batch_size": 32, "learning_rate": 0.02, "seed": 0}
POLICY = "MultiInputPolicy"


@pytest.fixture
def task(tmp_path):
    return {"corpus": write_corpus(tmp_path), "held_out": 0, "max_tokens": 8}


@pytest.fixture
def envs(task):
    return make_vec_env("Dialogue-v0", 32, env_kwargs=task)


def answers(agent, beam=1):
    return {line: reply(agent, line, beam) for line in BEST}


def weights(module):
    return torch.nn.utils.parameters_to_vector(module.parameters()).detach().clone()


@pytest.mark.parametrize(
    ("learner", "options"),
    [
        (Supervised, {}),
        (Rainbow, {}),
        (Rainbow, {"transfer": 0.3}),
        (Rainbow, {"input_feeding": True}),
    ],
)
def test_it_learns_the_best_reply_to_each_source(learner, options, envs):
    agent = learner(POLICY, envs, **SMALL | options).learn(4000)
    assert answers(agent) == BEST and (learner is Rainbow or answers(agent, beam=3) == BEST)
    scores = score_replies(agent)
    assert scores["agent"]["bleu"] == scores["best known"]["bleu"]
    assert scores["constant reply"]["bleu"]["train"] < 0.6 < scores["agent"]["bleu"]["train"]


def test_td_errors_alone_teach_the_replies_and_their_values(envs):
    options = {"imitation": 0, "quantiles": 1, "target_update_interval": 10, "buffer_size": 100}
    options |= {"prioritized": False, "noisy": False, "epsilon": 0.01, "learning_rate": 0.01}
    agent = Rainbow(POLICY, envs, **SMALL | options).learn(12_000)
    assert answers(agent) == BEST
    seen = envs.reset()
    values = agent.policy.next_scores(seen["source"], seen["reply"], "q").amax(1).numpy()
    is_open = [agent.observation_space["source"].text(row) == "well ?" for row in seen["source"]]
    # "why ?" is right twice in three, and earns (1/3 x 1/2) ** (1/4) / e for "I will not .".
    np.testing.assert_allclose(values, np.where(is_open, (2 + 6**-0.25 / np.e) / 3, 1), atol=0.15)


def test_the_reward_picks_among_the_references_whatever_its_unit(task):
    def trained(unit):
        reward = {"reward": lambda *texts: unit * (texts[1] == "I will not .")}
        envs = make_vec_env("Dialogue-v0", 32, env_kwargs=task | reward)
        return Rainbow(POLICY, envs, **SMALL).learn(4000)

    small, large = trained(1.0), trained(128.0)
    assert reply(small, "well?") == "I will not."  # though "why?" is twice as common
    assert torch.equal(weights(small.policy), weights(large.policy))


SWITCHES = {
    **dict.fromkeys(["double_q", "dueling", "noisy", "prioritized", "demonstrations"], False),
    **{"n_step": 1, "quantiles": 1, "imitation": 0, "gamma": 0.5, "epsilon": 0.5, "alpha": 1},
    **{"beta": 0, "priority": "sum", "demonstration_reward": 1, "buffer_size": 4, "passes": 2},
    **{"transfer": 0.5, "target_update_interval": 1, "optimizer": "ranger", "decay_fraction": 0},
}


def test_every_switch_changes_what_is_learned(envs):
    def trunk(**options):
        return weights(Rainbow(POLICY, envs, **SMALL | options).learn(600).policy.trunk)

    default = trunk()
    assert torch.equal(trunk(), default)
    assert [name for name, v in SWITCHES.items() if torch.equal(trunk(**{name: v}), default)] == []


def test_multitask_alternates_until_its_fraction_and_scores_both_heads(envs):
    agent = Rainbow(POLICY, envs, **SMALL, multitask=25, multitask_fraction=0.5).learn(9000)
    trained = agent.supervised_optimizer.state[agent.policy.supervised_head.weight]["step"]
    assert agent._n_updates > 250 and trained == 25
    assert {"agent", "supervised head"} < score_replies(agent).keys()


class Recorder(BaseCallback):
    def _on_training_start(self):
        self.endings = []

    def _on_step(self):
        self.endings += [info for info in self.locals["infos"] if "episode" in info]
        return True


@pytest.mark.parametrize("kind", ["batch", "loop", "single", "cut"])
def test_the_replay_holds_what_the_environment_played_and_paid(kind, task):
    def single():
        env = gym.make("Dialogue-v0", **task, max_episode_steps=3 if kind == "cut" else None)
        return gym.wrappers.TransformReward(env, lambda reward: reward + 0.5)

    batch = make_vec_env("Dialogue-v0", 5, env_kwargs=task)
    env = {"batch": batch, "single": single()}.get(kind) or make_vec_env(single, 5)
    agent = Rainbow(POLICY, env, **SMALL, demonstrations=False, epsilon=1).learn(
        300, log := Recorder()
    )
    stored, space = agent.replay_buffer.state(), agent.observation_space
    assert len(log.endings) == len(stored["replies/rewards"]) > 20
    for index, info in enumerate(log.endings):
        for key, column in {"source": "sources", "reply": "replies"}.items():
            assert (
                stored[f"replies/{column}"][index].tolist()
                == info["terminal_observation"][key].tolist()
            )
        assert stored["replies/rewards"][index] == pytest.approx(info["episode"]["r"], abs=1e-5)
    played = sum(info["episode"]["l"] for info in log.endings)
    assert 0 <= agent.num_timesteps - played <= (kind != "batch") * 5 * space["reply"].length


@pytest.mark.parametrize("learner", [Rainbow, Supervised, PublishedRainbow, PublishedSupervised])
def test_a_save_answers_alone_and_trains_on(learner, envs, tmp_path):
    agent = learner(POLICY, envs, **SMALL).learn(500, progress_bar=True)
    agent.save(tmp_path / "agent")
    alone = learner.load(tmp_path / "agent")
    assert answers(alone) == answers(agent)
    with pytest.raises(ValueError, match="has no environment"):
        alone.learn(1)
    alone.set_env(envs)
    assert not torch.equal(weights(alone.learn(200).policy), weights(agent.policy))
    assert evaluate_policy(agent, envs, 4)[0] >= 0


def test_a_replay_is_kept_for_the_same_task_and_dropped_for_another_reward(envs, task, tmp_path):
    agent = Rainbow(POLICY, envs, **SMALL).learn(300)
    stored = len(agent.replay_buffer)
    agent.save_replay_buffer(tmp_path / "replay")
    agent.set_env(gym.make("Dialogue-v0", **task))
    assert len(agent.replay_buffer) == stored > 6
    agent.set_env(gym.make("Dialogue-v0", **task, reward="rouge-w"))
    with pytest.warns(UserWarning, match="a new replay starts"):
        assert len(agent.replay_buffer) == 6
    agent.load_replay_buffer(tmp_path / "replay")  # rewards may differ, as noisy ones would
    assert len(agent.replay_buffer) == stored


def test_only_rainbows_training_asks_for_the_demonstrations_rewards(task, tmp_path):
    calls = []
    env = gym.make("Dialogue-v0", **task, reward=lambda *texts: calls.append(texts) or 1.0)
    Supervised(POLICY, env, **SMALL), Rainbow(POLICY, env, **SMALL, demonstrations=False)
    assert not calls
    Rainbow(POLICY, env, **SMALL).save(tmp_path / "agent")
    Rainbow.load(tmp_path / "agent", env)
    assert len(calls) == 3 + 3 * 3


def test_transfer_happens_once_and_says_if_q_learning_never_began(envs):
    agent = Rainbow(POLICY, envs, **SMALL, transfer=0.3)
    with pytest.warns(UserWarning, match="no update of the head that acts"):
        agent.learn(10)
    head = weights(agent.learn(600).policy.supervised_head)
    assert torch.equal(weights(agent.learn(600).policy.supervised_head), head)


def test_callbacks_are_called_once_for_each_timestep_of_the_batch(envs, tmp_path):
    saver = CheckpointCallback(20, tmp_path / "saves")
    agent = Rainbow(POLICY, envs, **SMALL).learn(2000, saver)
    assert saver.n_calls == agent.num_timesteps // 32 and len(list(tmp_path.glob("saves/*"))) == 3


def test_mistakes_are_named(envs, tmp_path):
    agent = Rainbow(POLICY, envs, **SMALL)
    agent.save(tmp_path / "agent")
    other = gym.make("Dialogue-v0")
    mistakes = {
        "needs the observations of Dialogue-v0": lambda: Rainbow(POLICY, "CartPole-v1"),
        "Leave out VecNormalize": lambda: Rainbow(POLICY, VecNormalize(envs)),
        "A reward wrapper": lambda: Rainbow(POLICY, gym.wrappers.ClipReward(other, 0, 1)),
        "Did you mean MultiInputPolicy|Choose from: Multi": lambda: Rainbow("MlpPolicy", envs),
        "has no head 'Q'": lambda: agent.write(envs.reset()["source"], "Q"),
        "width must be even": lambda: Rainbow(POLICY, envs, width=33),
        "n_step must be from 1": lambda: Rainbow(POLICY, envs, n_step=0),
        "Raise min_count": lambda: Rainbow(POLICY, other, width=512, quantiles=200),
        "holds Rainbow, not Supervised": lambda: Supervised.load(tmp_path / "agent"),
        "vocabulary .* of 1,219 words": lambda: Rainbow.load(tmp_path / "agent", other),
        "and this corpus gives": lambda: score_replies(agent, other),
        "its only method is none": lambda: TRTWrapper(agent),
        "1 to 8 tokens, and this has 0": lambda: reply(agent, " "),
        "needs a source and a reply": lambda: DialogueExtractor(envs.action_space),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(ValueError, match=message):
            mistake()


@pytest.mark.parametrize("learner", [Rainbow, Supervised, PublishedRainbow])
def test_a_gpu_is_waited_for_as_often_with_long_replies_as_with_short(learner, task):
    def waits(max_tokens):
        envs = make_vec_env("Dialogue-v0", 8, env_kwargs=task | {"max_tokens": max_tokens})
        with SimulatedGPU() as gpu:
            agent = learner(
                POLICY, envs, **SMALL | {"passes": 4, "optimizer": "ranger"}, device=DEVICE
            )
            with torch.no_grad():  # so that every reply runs to the cut-off
                agent.policy.supervised_head.bias[END] = -1000
                if agent.policy.q_head:
                    agent.policy.q_head.advantage.bias.unflatten(0, (-1, agent.quantiles))[
                        END
                    ] = -1000
            agent.learn(3 * 8 * (max_tokens + 1))
        assert agent._n_updates == 3
        return gpu.waits

    assert waits(8) == waits(40) and waits(8)["Trunk.write"] == 3


@pytest.mark.parametrize("name", ["ppo", "ppo trt", "dqn n-step", "dqn trt+n-step"])
def test_sb3_learns_through_the_extractor(name, tmp_path):
    pairs = [("you go", "no"), ("go you", "yes sir")]
    options = {
        "corpus": write_corpus(tmp_path, pairs),
        "held_out": 0,
        "max_tokens": 2,
        "reward": "rouge-w",
    }
    envs, (algo, *method) = make_vec_env("Dialogue-v0", 16, env_kwargs=options), name.split()
    shared = {"policy_kwargs": {"features_extractor_class": DialogueExtractor}, "seed": 0}
    if algo == "ppo":
        agent = PPO(
            POLICY, envs, 0.002, n_steps=16, batch_size=128, n_epochs=3, ent_coef=0.02, **shared
        )
    else:
        agent = DQN(
            POLICY,
            envs,
            0.002,
            5000,
            train_freq=1,
            target_update_interval=200,
            exploration_fraction=0.8,
            **shared,
        )
    agent = wrap(agent, *method or ["none"]).learn(5000)
    assert [reply(agent, line).split()[:2] for line, _ in pairs] == [["no"], ["yes", "sir"]]
    assert reply(agent, "You GO", beam=2) == "no"
