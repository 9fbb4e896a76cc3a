"""The `delayed-envs` program: picks a command, and turns mistakes into one line."""

import inspect
import io
import os
import sys
from collections.abc import Sequence
from functools import partial, wraps
from typing import Any

import tyro
from gymnasium.error import Error as GymnasiumError

from delayed_baselines.arguments import UsageError
from delayed_baselines.commands import COMMANDS
from delayed_plugins import unknown_name
from delayed_plugins.files import is_out_of_space

PROGRAM = "delayed-envs"


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label that the console lacks must not be fatal
        sys.stdout.reconfigure(errors="replace")
    sys.path.append("")  # for module:id beside the user; last, so that it shadows nothing
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        if name in ("-h", "--help"):
            print(_overview())
            return 0
        return _parse(name, rest)() or 0
    except (UsageError, ValueError, OSError, GymnasiumError) as error:
        advice = ". Free some space: what was saved is whole, and training can resume."
        message = " ".join(str(error).split()) + advice * is_out_of_space(error)
        print(f"{PROGRAM}: {message}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _parse(name: str, arguments: list[str]) -> Any:
    """The command with its arguments bound, once all of them are known to be valid."""
    if name not in COMMANDS:
        raise UsageError(unknown_name("command", name, COMMANDS))
    command = COMMANDS[name]
    first, *others = inspect.signature(command).parameters.values()
    is_positional = first.kind is first.POSITIONAL_ONLY
    if is_positional and (not arguments or arguments[0] == f"--{first.name}"):
        raise UsageError(f"Give the {first.name} first. See {PROGRAM} {name} --help.")
    flags = {
        f"--{p.name.replace('_', '-')}" for p in (others if is_positional else [first, *others])
    }
    valid = {"--help", *flags, *(f"--no-{flag[2:]}" for flag in flags)}
    typed = [word.partition("=")[0].replace("_", "-") for word in arguments]
    if typed.count("--method") > 1:  # of which only the last would count
        raise UsageError("Give --method once. To stack methods, join them as in trt+n-step.")
    for flag in typed:
        if flag.startswith("--") and flag not in valid:
            raise UsageError(unknown_name("option", flag, flags))

    @wraps(command)
    def bind(*args: Any, **kwargs: Any) -> Any:
        return partial(command, *args, **kwargs)

    bound, extra = tyro.cli(
        bind, prog=f"{PROGRAM} {name}", args=arguments, return_unknown_args=True
    )
    if extra:
        raise UsageError(f"Unexpected argument {extra[0]!r}. See {PROGRAM} {name} --help.")
    return bound


def _overview() -> str:
    lines = [
        f"  {name:9}{(command.__doc__ or '').splitlines()[0]}" for name, command in COMMANDS.items()
    ]
    return "\n".join([f"usage: {PROGRAM} COMMAND [--help] ...", "", *lines])
