"""A random policy's return on the leaderboard's control tasks, where their thresholds start."""

import gymnasium as gym

TASKS, EPISODES = ("Pendulum-v1", "Reacher-v5"), 100


def mean_return(task: str) -> float:
    env, total = gym.make(task), 0.0
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(EPISODES):
        env.reset()
        is_over = False
        while not is_over:
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total, is_over = total + float(reward), terminated or truncated
    return total / EPISODES


if __name__ == "__main__":
    for task in TASKS:
        print(f"{task}: {mean_return(task):,.0f}")
