import copy

import pytest
import torch

from delayed_baselines.learners.recurrent_a2c import RecurrentA2C
from delayed_baselines.presets import configure
from delayed_baselines.training import Trainer
from toys import Scripted


def gradients(policy):
    return torch.cat([p.grad.ravel() for p in policy.parameters()])


@pytest.mark.parametrize("bptt_steps", [3, 6])
def test_the_update_is_a2cs_with_truncated_memory(bptt_steps, monkeypatch):
    monkeypatch.setattr("numpy.random.randint", lambda _: 0)  # where the buffer rotates its rows
    options = {"n_steps": 6, "bptt_steps": bptt_steps, "max_grad_norm": 1e9, "seed": 0}
    agent = RecurrentA2C("MlpLstmPolicy", Scripted([0, 1, 0, 0, 0, 5]), device="cpu", **options)
    policy = copy.deepcopy(agent.policy)
    buffer = agent.learn(6).rollout_buffer
    memory, loss = (torch.zeros(1, 1, 64),) * 2, 0
    for t in range(6):
        memory = memory if t % bptt_steps else tuple(part.detach() for part in memory)
        latent, memory = policy.lstm_actor(torch.tensor([[[float(t)]]]), memory)
        for_actor, for_critic = policy.mlp_extractor(latent[0])
        actor = torch.distributions.Categorical(logits=policy.action_net(for_actor)[0])
        error = policy.value_net(for_critic)[0, 0] - buffer.returns[t].item()
        gain = buffer.advantages[t].item() * actor.log_prob(torch.tensor(buffer.actions[t].item()))
        loss += (0.5 * error**2 - gain - 0.01 * actor.entropy()) / 6
    loss.backward()
    torch.testing.assert_close(gradients(agent.policy), gradients(policy), atol=1e-5, rtol=1e-4)


def test_the_preset_is_the_published_agent():
    agent = Trainer(configure("KeyGifts-v0", "recurrent-a2c", "none")).agent
    layers = list(agent.policy.modules())
    assert [m.out_channels for m in layers if isinstance(m, torch.nn.Conv2d)] == [16, 32, 64]
    assert [m.hidden_size for m in layers if isinstance(m, torch.nn.LSTM)] == [64]
    assert isinstance(agent.policy.optimizer, torch.optim.RMSprop)
    assert (agent.n_envs, agent.n_steps, agent.learning_rate) == (16, 600, 0.001)
