import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import delayed_envs  # noqa: F401
from delayed_envs.dialogue.rewards import OnTokens
from delayed_plugins.tokens import END
from delayed_wrappers import make_vec_env
from delayed_wrappers.sb3.vec_env import Scripts
from dialogue_toys import write_corpus


@pytest.fixture
def one_pair(tmp_path):
    return write_corpus(tmp_path, [("Are you sure?", "I do not know.")])


def say(env, text):
    words = env.observation_space["reply"].words
    return [env.step(words.index(word)) for word in text.split()]


@pytest.mark.filterwarnings("ignore:.*Box observation space")
def test_the_default_meets_gymnasiums_checks():
    check_env(gym.make("Dialogue-v0").unwrapped)


@pytest.mark.parametrize(("reward", "expected"), [("bleu", 0.3901), ("rouge-w", 0.5461)])
def test_an_episode_pays_at_its_end(reward, expected, one_pair):
    env = gym.make("Dialogue-v0", corpus=one_pair, reward=reward)
    obs, _ = env.reset(seed=0)
    assert env.observation_space["source"].text(obs["source"]) == "Are you sure ?"
    *early, (obs, paid, terminated, truncated, info) = say(env, "I know . </s>")
    assert [step[1:] for step in early] == [(0, False, False, {})] * 3
    assert (terminated, truncated) == (True, False) and paid == pytest.approx(expected, abs=5e-5)
    assert info == {"source": "Are you sure ?", "reply": "I know .", "reference": "I do not know ."}
    assert env.observation_space["reply"].text(early[1][0]["reply"]) == "I know"
    assert obs in env.observation_space


def test_specials_are_wrong_words_and_the_cut_off_is_scored(one_pair):
    env = gym.make("Dialogue-v0", corpus=one_pair, max_tokens=5)
    env.reset()
    steps = say(env, "I do not know . <pad>")
    assert [step[2] for step in steps] == [False] * 5 + [True]
    assert steps[-1][1] == pytest.approx((6 / 7 * 5 / 6 * 4 / 5 * 3 / 4) ** 0.25)
    env.reset()
    assert say(env, "</s>")[0][1:3] == (0, True)


def test_a_bad_action_changes_nothing(one_pair):
    envs = gym.make_vec("Dialogue-v0", 2, corpus=one_pair)
    envs.reset()
    with pytest.raises(ValueError, match="from 0 to 8, got 9"):
        envs.step(np.array([4, 9]))
    assert envs.step(np.array([4, 5]))[0]["reply"][:, :2].tolist() == [[4, -1], [5, -1]]


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_the_batch_is_gymnasiums_loop_over_single_environments(mode):
    ours = gym.make_vec("Dialogue-v0", 5, autoreset_mode=mode)
    theirs = SyncVectorEnv([lambda: gym.make("Dialogue-v0")] * 5, autoreset_mode=mode)
    np.testing.assert_equal(ours.reset(seed=3), theirs.reset(seed=3))
    for actions in np.random.default_rng(0).integers(9, size=(80, 5)):
        steps = ours.step(actions), theirs.step(actions)
        np.testing.assert_equal(*(list(step[-1].pop("final_obs", ())) for step in steps))
        np.testing.assert_equal(*steps)


def test_whole_replies_are_paid_as_single_steps_are():
    envs, scripts = (
        make_vec_env("Dialogue-v0", 6, seed=0),
        np.random.default_rng(0).integers(9, size=(6, 13)),
    )
    envs.reset()
    _, rewards, dones, infos = envs.step(scripts.view(Scripts))
    for seed, script in enumerate(scripts):
        env = gym.make("Dialogue-v0")
        env.reset(seed=seed)
        length = next((n for n, token in enumerate(script, 1) if token == END), 13)
        *_, (_, reward, _, _, info) = [env.step(token) for token in script[:length]]
        assert dones[seed] and rewards[seed] == pytest.approx(reward)
        assert info.items() <= infos[seed].items()
        assert infos[seed]["episode"]["l"] == infos[seed]["steps_taken"] == length


def test_any_batch_plays_scripts_as_it_takes_steps():
    scripted, stepped = (gym.make_vec("KeyGifts-v0", 3, delay=0) for _ in range(2))
    scripted.reset(seed=0), stepped.reset(seed=0)
    scripts = np.random.default_rng(0).integers(7, size=(3, scripted.max_steps))
    steps = [stepped.step(actions) for actions in scripts.T]
    scripted.play(scripts[:, :10])
    obs, rewards, terminated, _, info, taken = scripted.play(np.tile(scripts[:, 10:], 2))
    np.testing.assert_equal((obs, terminated, info), (steps[-1][0], steps[-1][2], steps[-1][4]))
    assert (rewards == sum(step[1] for step in steps[10:])).all() and (
        taken == len(steps) - 10
    ).all()


def test_a_split_draws_only_its_own_sources():
    drawn = {}
    for split in ("train", "held-out"):
        sources = gym.make_vec("Dialogue-v0", 20_000, split=split).reset(seed=0)[0]["source"]
        drawn[split] = set(map(tuple, sources.tolist()))
    assert len(drawn["held-out"]) > 40 and not drawn["train"] & drawn["held-out"]


def words_shared(source, reply, reference):
    return len(set(reply.split()) & set(reference.split())) + 10 * len(source.split())


@pytest.mark.parametrize(
    ("reward", "expected"),
    [
        (words_shared, 42),
        ("dialogue_toys:brevity", -2),
        (OnTokens(lambda replies, references: (replies[:, 0] == references[:, 0]) / 4), 0.25),
    ],
)
def test_a_users_own_reward(reward, expected, one_pair):
    env = gym.make("Dialogue-v0", corpus=one_pair, reward=reward)
    env.reset()
    assert say(env, "I know </s>")[-1][1] == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward": "rouge"}, "Did you mean rouge-w"),
        ({"reward": lambda reply: 1}, r"function of \(source, reply, reference\)"),
        ({"reward": "nowhere:f"}, "Cannot import the reward"),
        ({"reward": lambda *_: float("nan")}, "must be a finite number, got nan"),
        ({"reward": lambda *_: None}, "must be a finite number, got None"),
        ({"reward": OnTokens(lambda *_: 1.0)}, "must give 1 finite numbers"),
        ({"split": "test"}, "Unknown split"),
        ({"split": "held-out"}, "Raise held_out"),
        ({"held_out": 0.9}, "Lower held_out"),
        ({"min_count": 0}, "min_count must be from 1"),
        ({"corpus": [("a", "b")]}, "corpus must be a path"),
    ],
)
def test_mistakes_are_named(options, message, one_pair):
    with pytest.raises(ValueError, match=message):
        env = gym.make("Dialogue-v0", **{"corpus": one_pair} | options)
        env.reset()
        env.step(END)


def test_a_demonstration_is_worth_its_mean_over_its_sources_references(tmp_path):
    pairs = [("Well?", "Yes."), ("Hi", "Hi there"), ("Well?", "No."), ("Well?", "Yes.")]
    env = gym.make("Dialogue-v0", corpus=write_corpus(tmp_path, pairs), held_out=0)
    shown = env.unwrapped.demonstrations()
    assert env.observation_space["reply"].text(shown.replies[2]) == "No . </s>"
    near = 3**-0.25  # BLEU of "No ." for "Yes ."
    np.testing.assert_allclose(
        shown.rewards, [(2 + near) / 3, 1, (1 + 2 * near) / 3, (2 + near) / 3]
    )


def test_rendering_shows_the_reference_only_at_the_end(one_pair):
    text, pictures = (
        gym.make("Dialogue-v0", corpus=one_pair, render_mode=mode) for mode in ("ansi", "rgb_array")
    )
    text.reset(), pictures.reset()
    frames = [pictures.render()]
    for word in ("I", "know", "."):
        say(text, word), say(pictures, word)
        frames.append(pictures.render())
    assert text.render() == "Source:    Are you sure ?\nReply:     I know .\n"
    say(text, "</s>"), say(pictures, "</s>")
    assert text.render().endswith("Reference: I do not know .\nReward:    0.390\n")
    frames.append(pictures.render())
    assert len({frame.shape for frame in frames}) == 1 and len({f.tobytes() for f in frames}) == 5
    with pytest.raises(ValueError, match="Unknown render_mode 'ansi'"):
        gym.make("KeyGifts-v0", render_mode="ansi").unwrapped  # noqa: B018


def test_vocabularies_of_one_size_make_unequal_spaces(tmp_path):
    first, second = (
        gym.make(
            "Dialogue-v0", corpus=write_corpus(tmp_path / word, [("Hi", word)])
        ).observation_space
        for word in ("Yes", "No")
    )
    assert first == copy.deepcopy(first) and first != second and str(first) != str(second)
