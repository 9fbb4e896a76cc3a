"""Runs several learners' own `learn` loops in turns, on one thread, so that none is copied."""

from collections.abc import Callable, Sequence
from typing import Any

from greenlet import getcurrent, greenlet

Joint = Callable[[list[Any]], Sequence[Any]]
"""Takes what each member brought to a meeting, and returns what each takes away."""


class _Member(greenlet):
    pass


def meet(joint: Joint, contribution: Any = None) -> Any:
    """Wait until every member has come for the same `joint`, and return this one's result."""
    member: Any = getcurrent()
    if not isinstance(member, _Member):
        raise ValueError(
            "This learner is one of a team, and cannot go on alone. Call learn on Independent."
        )
    return member.parent.switch(joint, contribution)


def run_in_lockstep(jobs: Sequence[Callable[[], object]]) -> None:
    """Run `jobs`, always in the same order. An error in one unwinds them all."""
    members = [_Member(job) for job in jobs]
    try:
        arrivals = [member.switch() for member in members]
        while any(members):  # a greenlet is true until it ends
            if not all(members) or any(joint != arrivals[0][0] for joint, _ in arrivals):
                raise ValueError(
                    "The learners have fallen out of step. Give them the same schedule of "
                    "collecting and training."
                )
            results = arrivals[0][0]([contribution for _, contribution in arrivals])
            arrivals = [m.switch(result) for m, result in zip(members, results, strict=True)]
    finally:
        for member in filter(None, members):
            member.throw()
