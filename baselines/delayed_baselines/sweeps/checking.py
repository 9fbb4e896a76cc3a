"""Has the workers apply the presets and try every candidate's settings, before any run starts."""

from collections import Counter, deque
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait

from delayed_baselines.config import flatten
from delayed_baselines.sweeps.plan import Candidate
from delayed_baselines.sweeps.pools import ATTEMPTS, POLL_SECONDS, Pool, WorkerLost
from delayed_baselines.sweeps.spec import OWN_KEYS, SETTINGS
from delayed_baselines.sweeps.worker import Ending


def check_candidates(candidates: Iterable[Candidate], pool: Pool) -> dict[Candidate, Ending]:
    """Each one's configuration, or else its crash. A mistake raises ValueError."""
    waiting, losses = deque(candidates), Counter[Candidate]()
    running: dict[Future[Ending], Candidate] = {}
    endings = {}
    while waiting or running:
        while waiting and len(running) < pool.size:
            candidate = waiting.popleft()
            running[pool.resolve(candidate.choices)] = candidate
        for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
            candidate = running.pop(future)
            try:
                endings[candidate] = pool.collect(future)
            except WorkerLost as loss:
                endings[candidate] = Ending(f"{loss}\n")
                losses[candidate] += 1
                if losses[candidate] < ATTEMPTS:
                    waiting.append(candidate)
            except ValueError as error:
                name = ", ".join([candidate.learner, *candidate.tuned])
                hint = _hint(candidate, str(error))
                raise ValueError(f"{name} on {candidate.task}: {error}{hint}") from error
    return endings


def _hint(candidate: Candidate, message: str) -> str:
    """For the two slips that TOML invites, when a refused option shows one."""
    for key, value in flatten(candidate.choices).items():
        if len(key) > 1 and key[-1] in message:
            if key[-1] in (*SETTINGS, *OWN_KEYS):
                return f" If {key[-1]} is meant for the sweep, move it above the first [table]."
            if isinstance(value, list):
                return " A list is one value: to try each of its members, put it under [grid]."
    return ""
