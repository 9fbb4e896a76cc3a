"""The agent of the TRT publication (Yeh, 2020): an LSTM actor-critic with A2C's update."""

from typing import Any

import torch
from sb3_contrib import RecurrentPPO

from delayed_plugins import check_range
from delayed_wrappers.sb3.sequences import short_sequences

PUBLISHED_POLICY = {
    "lstm_hidden_size": 64,
    "net_arch": {"pi": [64], "vf": [64]},
    "optimizer_class": torch.optim.RMSprop,
}


class RecurrentA2C(RecurrentPPO):
    """A2C with one LSTM under both heads, and gradients cut every `bptt_steps` steps.

    One step of PPO on a whole fresh rollout is A2C's step: the probability ratio is 1, so nothing
    is clipped. The defaults are the published ones.
    """

    def __init__(
        self,
        policy: Any,
        env: Any,
        learning_rate: float = 1e-3,
        n_steps: int = 600,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
        ent_coef: float = 0.01,
        vf_coef: float = 0.5,
        max_grad_norm: float = 0.5,
        bptt_steps: int = 10,
        normalize_advantage: bool = False,
        policy_kwargs: dict[str, Any] | None = None,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        check_range("bptt_steps", bptt_steps, 1, 10**7)
        self.bptt_steps = bptt_steps
        super().__init__(
            policy,
            env,
            learning_rate=learning_rate,
            n_steps=n_steps,
            batch_size=None,
            n_epochs=1,
            gamma=gamma,
            gae_lambda=gae_lambda,
            normalize_advantage=normalize_advantage,
            ent_coef=ent_coef,
            vf_coef=vf_coef,
            max_grad_norm=max_grad_norm,
            tensorboard_log=tensorboard_log,
            policy_kwargs=PUBLISHED_POLICY | (policy_kwargs or {}),
            verbose=verbose,
            seed=seed,
            device=device,
            _init_setup_model=_init_setup_model,
        )

    def _setup_model(self) -> None:
        super()._setup_model()
        # sb3-contrib's `shared_lstm` would keep the critic's gradient out of the LSTM.
        self.policy.lstm_critic = self.policy.lstm_actor

    def train(self) -> None:
        with short_sequences(self.rollout_buffer, self.bptt_steps):
            super().train()
