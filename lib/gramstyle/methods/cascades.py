"""The cascade of plain autoencoders, deepest first, with WCT or with the paper's iteration."""

from collections.abc import Callable, Sequence
from functools import partial

from torch import Tensor

from gramstyle import transforms
from gramstyle.affine import Affine
from gramstyle.iterative import paper_transform
from gramstyle.methods.job import Job, Stage
from gramstyle.methods.options import PAPER_LAMBDAS, IterativePaperOptions, WctOptions
from gramstyle.moments import Moments
from gramstyle.networks.mirror import level

__all__ = ["PAPER_LAMBDAS", "expand_to_levels", "run_cascade", "run_iterative_paper", "run_wct"]

Transform = Callable[[Moments, Moments], Affine]


def expand_to_levels(n_upd: int | Sequence[int]) -> Sequence[int]:
    """Return the option `n_upd` as four update counts."""
    return n_upd if isinstance(n_upd, Sequence) else [n_upd] * 4


def run_cascade(job: Job, level_transforms: Sequence[Transform], n_iter: int) -> Tensor:
    """Run Chiu Fig. 1B `n_iter` times. `level_transforms` starts at relu1_1."""
    plain = job.load("plain")
    style_network = level(plain, len(level_transforms), include_shallower=True)

    def create_stage(index: int) -> Stage:
        return Stage(
            level(plain, index + 1),
            lambda content, style: [level_transforms[index](content[0], style[index])],
            style_network,
        )

    return job.through([create_stage(i) for i in reversed(range(len(level_transforms)))] * n_iter)


def run_wct(job: Job, options: WctOptions) -> Tensor:
    """Run the cascade with the whitening and coloring transform."""
    return run_cascade(job, [transforms.wct] * options.levels, options.n_iter)


def run_iterative_paper(job: Job, options: IterativePaperOptions) -> Tensor:
    """Run the cascade with Chiu Eq. 4-6."""
    transform = partial(
        paper_transform, eta=options.eta, guard=options.guard, solve=job.backend.solve_descent
    )
    level_transforms = [
        partial(transform, lam=lam, n_upd=n_upd)
        for lam, n_upd in zip(options.lambdas, expand_to_levels(options.n_upd), strict=True)
    ]
    return run_cascade(job, level_transforms, options.n_iter)
