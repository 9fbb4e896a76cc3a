"""What the network is trained on. `marginals` is (B, K, T, places), and zero at padding."""

from torch import Tensor


def team_error(marginals: Tensor, returns: Tensor) -> Tensor:
    """(B,) the paper's loss: (return - the sum of all credit)^2."""
    return (marginals.sum((2, 3)).mean(1) - returns).square()


def coalition_error(marginals: Tensor, returns: Tensor) -> Tensor:
    """(B,) the mean over coalitions C of (return - the sum of C's marginals)^2.

    The paper's loss fixes only the total. This one is least when that sum is v(C), the expected
    return given what C saw and did, which makes a marginal v(C + i) - v(C).
    """
    return (marginals.sum(2).cumsum(2) - returns[:, None, None]).square().mean((1, 2))
