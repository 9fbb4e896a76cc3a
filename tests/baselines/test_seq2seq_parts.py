"""The encoder-decoder's parts, against known answers and slow versions of themselves."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from sb3_contrib.common.utils import quantile_huber_loss
from torch.nn import functional

from delayed_baselines.dialogue.decoding import beam_search
from delayed_baselines.learners.seq2seq.batch import Batch, n_step_targets
from delayed_baselines.learners.seq2seq.heads import NoisyLinear, QHead
from delayed_baselines.learners.seq2seq.losses import quantile_loss
from delayed_baselines.learners.seq2seq.optimizers import Ranger
from delayed_baselines.learners.seq2seq.policy import Seq2SeqPolicy
from delayed_baselines.learners.seq2seq.replay import ReplyReplay
from delayed_baselines.learners.seq2seq.trunk import Trunk
from delayed_plugins.tokens import EMPTY, END, START, Demonstrations
from delayed_wrappers import Prioritized

WORDS = 9


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def episodes(count, seed=0):
    rng = np.random.default_rng(seed)

    def rows(width):
        is_real = np.arange(width) < rng.integers(1, width + 1, (count, 1))
        return np.where(is_real, rng.integers(4, WORDS, (count, width)), EMPTY).astype(np.int32)

    return Demonstrations(rows(5), rows(6), rng.random(count, np.float32))


def small_policy(input_feeding=False):
    return Seq2SeqPolicy(Trunk(WORDS, WORDS, 4, 8, input_feeding), QHead(8, WORDS, 3, True, False))


# Table 4 of the paper, and the authors' notebook at the smallest vocabulary.
@pytest.mark.parametrize(
    ("words", "counts"),
    [
        ((405, 401), {1: 4_617_305, 2: 5_020_109, 5: 6_228_521, 21: 12_673_385, 51: 24_757_505}),
        ((808, 806), {1: 5_306_820, 2: 6_115_434, 5: 8_541_276, 21: 21_479_100, 51: 45_737_520}),
        ((111, 108), {51: 9_579_126}),
    ],
)
def test_the_published_sizes_have_the_papers_parameter_counts(words, counts):
    from delayed_baselines.learners import PublishedRainbow as Paper

    for quantiles, expected in counts.items():
        with torch.device("meta"):
            trunk = Trunk(*words, Paper.embedding, Paper.width, Paper.input_feeding)
            head = QHead(Paper.width, words[1], quantiles, Paper.dueling, Paper.noisy)
            assert sum(p.numel() for p in Seq2SeqPolicy(trunk, head).parameters()) == expected


def slow_states(trunk, source, reply):
    """One pair, with no padding or packing."""
    values, finals = trunk.encoder(trunk.source_embedding(torch.tensor(source[source != EMPTY])))
    hidden, state, states = finals.reshape(1, -1), torch.zeros(trunk.width), []
    for token in [START, *reply[reply != EMPTY][:-1]]:
        inputs = trunk.reply_embedding.weight[token]
        inputs = torch.cat([inputs, state]) if trunk.input_feeding else inputs
        hidden = trunk.decoder(inputs[None], hidden)[1]
        context = (values @ trunk.query(hidden[0])).softmax(0) @ values
        states.append(state := trunk.merge(torch.cat([context, hidden[0]])).tanh())
    return torch.stack(states)


@pytest.mark.parametrize("input_feeding", [False, True])
def test_a_batch_gives_each_pair_its_own_states(input_feeding):
    trunk, (sources, replies, _) = small_policy(input_feeding).trunk, episodes(12)
    expected = torch.cat([slow_states(trunk, *pair) for pair in zip(sources, replies, strict=True)])
    torch.testing.assert_close(trunk(sources, replies), expected)


@pytest.mark.parametrize("input_feeding", [False, True])
def test_writing_passes_through_the_states_that_replay_sees(input_feeding):
    policy, sources = small_policy(input_feeding), episodes(60).sources

    def choose(states):  # an untrained head would give every source one reply
        return (states[:, 0] * 300).long() % WORDS

    replies = policy.trunk.write(sources, 6, choose)
    assert len({tuple(row) for row in (replies != EMPTY).tolist()}) > 3
    assert choose(policy.trunk(sources, replies)).tolist() == replies[replies != EMPTY].tolist()
    assert (np.roll(replies, -1, 1)[:, :-1][replies[:, :-1] == END] == EMPTY).all()


@pytest.mark.parametrize("dueling", [False, True])
def test_the_head_gives_what_the_full_table_of_quantiles_would(dueling):
    head, states, actions = QHead(8, WORDS, 3, dueling, True), torch.randn(5, 8), torch.arange(5)
    features = functional.mish(head.advantage_hidden(states)) if dueling else states
    table = head.advantage(features).view(5, WORDS, 3)
    if dueling:
        value = head.value(functional.mish(head.value_hidden(states)))
        table = value[:, None] + table - table.mean(1, keepdim=True)
    torch.testing.assert_close(head(states).means(), table.mean(2))
    torch.testing.assert_close(head(states).quantiles(actions), table[actions, actions])
    assert not torch.allclose(head(states, with_noise=True).means(), table.mean(2), atol=0.01)


def test_the_noise_is_factorised():
    layer = NoisyLinear(16, 4, noisy=True)
    with torch.no_grad():
        noise = torch.stack([layer.drawn(True)[0] - layer.weight for _ in range(2000)])
    assert torch.linalg.matrix_rank(noise[0], rtol=1e-4) == 1
    # Each factor is sign(x) sqrt|x|, whose variance is E|x| = sqrt(2 / pi). The scale is 0.4 / 4.
    assert noise.var() == pytest.approx(0.1**2 * 2 / np.pi, rel=0.05)


def test_the_quantile_loss_is_sb3s():
    predictions, targets = 2 * torch.randn(2, 30, 7)
    expected = quantile_huber_loss(predictions, targets, sum_over_quantiles=True)
    torch.testing.assert_close(quantile_loss(predictions, targets).mean(), expected)


@pytest.mark.parametrize("is_double", [False, True])
@pytest.mark.parametrize("n", [1, 2, 4, 50])
def test_n_step_targets_by_hand(n, is_double):
    online, target, batch = small_policy(), small_policy(), Batch(episodes(10), torch.device("cpu"))
    expected = []
    for source, reply, reward in zip(*batch.episodes, strict=True):
        ours, theirs = (p.q_head(slow_states(p.trunk, source, reply)) for p in (online, target))
        ahead = theirs.quantiles((ours if is_double else theirs).means().argmax(-1))
        for left in reversed(range(len(ahead))):
            paid = torch.full((3,), 0.9**left * reward)
            expected.append(paid if left < n else 0.9**n * ahead[len(ahead) - 1 - left + n])
    chooser = (online, batch.states(online)) if is_double else None
    found = n_step_targets(batch, n, 0.9, target, chooser)
    torch.testing.assert_close(found, torch.stack(expected).detach())


def test_ranger_is_radam_that_goes_halfway_back_every_sixth_step():
    ours = torch.nn.Parameter(torch.ones(3))
    theirs, slow = deepcopy(ours), ours.detach().clone()
    optimizers = Ranger([ours]), torch.optim.RAdam([theirs], betas=(0.95, 0.999), eps=1e-5)
    for step in range(1, 14):
        ours.grad = torch.randn(3)
        theirs.grad = ours.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
        if step % 6 == 0:
            slow = (slow + theirs.data) / 2
            theirs.data = slow.clone()
        torch.testing.assert_close(ours, theirs, atol=1e-6, rtol=0)


def paid(*rewards):
    return episodes(len(rewards))._replace(rewards=np.array(rewards, np.float32))


def test_demonstrations_stay_while_the_oldest_episodes_go():
    replay, rng = ReplyReplay(paid(1, 2), 3, Prioritized()), np.random.default_rng(0)
    for added, kept in [((3,), {3}), ((4, 5, 6), {4, 5, 6}), (range(7, 12), {9, 10, 11})]:
        replay.add(paid(*added))
        assert set(replay.draw(100, 0, rng)[1].rewards) == {1, 2} | kept


def test_episodes_are_drawn_by_priority_and_weighted_back():
    replay, rng = ReplyReplay(paid(1), 5, Prioritized(alpha=0.5, beta=0)), np.random.default_rng(0)
    replay.add(paid(2))
    replay.report(np.array([0, 1]), np.array([1.0, 9.0]), 0)
    replay.add(paid(3))  # as urgent as the worst so far
    copy = ReplyReplay(paid(1), 5, Prioritized(alpha=0.5, beta=0))
    copy.restore(replay.state())
    for each in (replay, copy):
        rows, drawn, weights = each.draw(700, 1, rng)
        assert np.bincount(rows) == pytest.approx([100, 300, 300], abs=1)
        assert weights @ drawn.rewards / 700 == pytest.approx(2, abs=0.01)
    with pytest.raises(ValueError, match="other pairs, demonstrations or buffer_size"):
        ReplyReplay(paid(1), 6, Prioritized()).restore(replay.state())


def test_beam_search_finds_what_greedy_search_misses():
    # Token 4 is likelier than 5, but no way of going on from it is as likely as "5, end".
    odds = {(): {4: 0.6, 5: 0.4}, (4,): {4: 0.55, 5: 0.45}}

    def log_odds(replies):
        table = np.full((len(replies), 6), 1e-9)
        for row, reply in zip(table, replies, strict=True):
            chances = odds.get(tuple(reply[reply != EMPTY]), {END: 1})
            row[list(chances)] = list(chances.values())
        return np.log(table)

    assert beam_search(log_odds, True, 4, 1).tolist() == [4, 4, END, EMPTY]
    assert beam_search(log_odds, True, 4, 2).tolist() == [5, END, EMPTY, EMPTY]


def test_beam_search_judges_a_reply_by_its_lowest_q_value():
    values = {(): {4: 0.9, 5: 0.5}, (4,): {4: 0.9}, (4, 4): {END: 0.2}, (5,): {END: 0.6}}

    def q_values(replies):
        table = np.zeros((len(replies), 6))
        for row, reply in zip(table, replies, strict=True):
            own = values[tuple(reply[reply != EMPTY])]
            row[list(own)] = list(own.values())
        return table

    assert beam_search(q_values, False, 4, 2).tolist() == [5, END, EMPTY, EMPTY]
    values[4, 4], values[5,] = {END: 0.7}, {END: 0.95}
    assert beam_search(q_values, False, 4, 2).tolist() == [4, 4, END, EMPTY]
