"""How many cores a large batch's kernels use. No result depends on it."""

from functools import cache

from delayed_plugins import check_range

# With fewer, waking a thread takes longer than stepping its part.
MIN_ENVS_A_THREAD = 256

_wanted = 1


def set_threads(count: int) -> None:
    """Let the batches made from now on use up to `count` cores.

    The default is 1, because OpenMP's threads spin on a busy machine, and hang a process that
    was forked after they started.
    """
    global _wanted
    check_range("The number of threads", count, 1, 10**6)
    _wanted = count


def threads_for(num_envs: int) -> int:
    """Into how many parts a batch is best split."""
    useful = min(_wanted, num_envs // MIN_ENVS_A_THREAD)
    if useful < 2:
        return 1
    import numba

    numba.set_num_threads(min(_wanted, _start_pool()))  # or every core would spin
    return min(useful, _start_pool())


@cache
def _start_pool() -> int:
    """Start Numba's threads, and count those worth using."""
    import numba
    from threadpoolctl import threadpool_limits

    # Starting sets OpenMP's thread count, which is torch's too. The block puts it back.
    with threadpool_limits():
        count = numba.get_num_threads()
    # Numba's last resort, without OpenMP or TBB, is slower than one thread here.
    return 1 if numba.threading_layer() == "workqueue" else count
