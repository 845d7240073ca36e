"""One function per command. Its signature gives the flags, and its docstring the help.

A flag that is left out takes the default of the library function, which also validates it.
"""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from gramstyle.errors import InputError
from gramstyle.files.atomic_write import expand_path
from gramstyle.methods import DEFAULT_METHOD, METHODS
from gramstyle.methods.options import CommonOptions

_MULTIPLE = Parameter(consume_multiple=1)
_OUT = Parameter(alias="-o")
Plugins = Annotated[
    list[str] | None, Parameter(help="A Python file that registers methods. Can be repeated.")
]
Device = Annotated[str | None, Parameter(help=CommonOptions.model_fields["device"].description)]
Precision = Annotated[
    str | None, Parameter(help=CommonOptions.model_fields["precision"].description)
]
Overwrite = Annotated[
    bool,
    Parameter(
        help="Replace existing files whatever their origin, and keep no earlier results.",
        show_default=False,
    ),
]


def _drop_omitted(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def _names_one_file(out: str, inputs: Sequence[str]) -> bool:
    has_directory = any(os.path.isdir(expand_path(path)) for path in (out, *inputs))  # noqa: PTH112
    has_suffix = any(character.isalpha() for character in Path(out).suffix)
    return has_suffix and not has_directory and not out.endswith(("/", os.sep))


def run_stylize(
    content: str,
    style: list[str],
    /,
    *,
    out: Annotated[str, _OUT],
    method: str = DEFAULT_METHOD,
    plugin: Plugins = None,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Stylize an image, or a directory of images.

    Args:
        content: An image or a directory.
        style: An image, several images to mix, or a directory of styles to apply in turn.
        out: An image file, or a directory for a batch.
        method: One of the names that `gramstyle methods` lists.
    """
    if not out:
        raise InputError("--out is empty")
    from gramstyle import batch, batch_report

    if _names_one_file(out, [content, *style]):
        batch.stylize_file(content, style, out, method, overwrite=overwrite, **options)
        return
    rows = batch.stylize_batch(
        content, style, out, method, progress=sys.stderr.isatty(), overwrite=overwrite, **options
    )
    statuses = [row["status"] for row in rows if row["status"] != "skipped"]
    if failure_count := statuses.count("failed"):
        table_path = Path(out, batch_report.TABLE)
        raise InputError(f"{failure_count} of {len(statuses)} failed; see {table_path}")


def run_methods(*, plugin: Plugins = None) -> None:
    """List the methods, with the defaults of their options."""
    for name, method in METHODS.items():
        print(f"{name:21} {method.summary}")
        if method.options:
            print(" " * 22 + ", ".join(f"{key}={value}" for key, value in method.options.items()))


def run_evaluate(
    content: str,
    style: str,
    /,
    *,
    out: Annotated[str, _OUT],
    methods: Annotated[list[str] | None, _MULTIPLE] = None,
    results: Annotated[list[str] | None, _MULTIPLE] = None,
    plugin: Plugins = None,
    size: int | None = None,
    crop: bool | None = None,
    pair_count: int | None = None,
    metrics: Annotated[list[str] | None, _MULTIPLE] = None,
    export: bool | None = None,
    device: Device = None,
    precision: Precision = None,
    overwrite: Overwrite = False,
) -> None:
    """Score methods on pairs of content and style images.

    Args:
        content: An image, a directory, or a bundled name such as photos.
        style: An image, a directory, or a bundled name such as styles.
        out: The directory for scores.csv, the summary and the results.
        methods: The methods, such as adain or "wct(levels=3)".
        results: Directories of another program's results to score too.
        size: The images' short side in pixels.
        crop: Crop the images to squares.
        pair_count: Score only this many pairs.
        metrics: The metrics to compute.
        export: Also write PDF charts and LaTeX tables.
    """
    from gramstyle.metrics import evaluate

    flags = _drop_omitted(
        methods=methods,
        results=results,
        size=size,
        crop=crop,
        pair_count=pair_count,
        metrics=metrics,
        export=export,
        device=device,
        precision=precision,
    )
    evaluation = evaluate(
        content, style, out, progress=sys.stderr.isatty(), overwrite=overwrite, **flags
    )
    print(evaluation.format_summary())
    if evaluation.failure_count:
        raise InputError(f"{evaluation.failure_count} failed; see {Path(out, 'scores.csv')}")


def run_reproduce(
    *,
    profile: str | None = None,
    only: Annotated[list[str] | None, _MULTIPLE] = None,
    out: Annotated[str | None, _OUT] = None,
    parameter: Annotated[
        list[tuple[str, str]] | None, Parameter(alias="-p", metavar="NAME VALUE")
    ] = None,
    device: Device = None,
    update_notebooks: bool | None = None,
    jobs: int | None = None,
    export: bool | None = None,
    overwrite: Overwrite = False,
) -> None:
    """Run the notebooks and regenerate the figures.

    Args:
        profile: smoke, default or paper.
        only: The numbers of the notebooks to run.
        out: The output directory: by default figures, or figures-PROFILE for another profile.
        parameter: A notebook parameter and its value. Can be repeated.
        update_notebooks: Store the outputs in the notebooks too.
        jobs: How many notebooks run at once.
        export: Also write PDF charts, lossless panels and LaTeX tables.
    """
    from gramstyle.course.runner import reproduce

    flags = _drop_omitted(
        profile=profile,
        only=only,
        out=out,
        device=device,
        update_notebooks=update_notebooks,
        jobs=jobs,
        export=export,
        overwrite=overwrite,
    )
    print(reproduce(parameters=dict(parameter or []), **flags))


def run_train(
    model: str,
    /,
    *,
    content: str,
    style: str | None = None,
    out: Annotated[str, _OUT] = "runs",
    preset: str = "default",
    start: str | None = None,
    resume: bool | None = None,
    minutes: float | None = None,
    device: Device = None,
    precision: Precision = None,
    workers: int | None = None,
    save_every: int | None = None,
    steps: int | None = None,
    batch: int | None = None,
    crop: int | None = None,
    seed: int | None = None,
    rate: float | None = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a model on directories of photographs and paintings.

    Args:
        model: uncorrelated, adain, uncorrelated-cascade, plain, iterative, lst or compact.
        content: The directory of photographs.
        style: The directory of paintings. The plain model takes none.
        out: The run's directory.
        preset: default, shipped (the runs behind the shipped weights) or paper (Kim 4.1).
        start: The weights to start from: shipped, or a file.
        resume: Continue the run in --out.
        minutes: Stop after this long. --resume continues.
        workers: The number of processes that load images.
        save_every: The number of steps between checkpoints.
        steps: The number of steps, instead of the preset's.
        batch: The batch size, instead of the preset's.
        crop: The crops' side in pixels, instead of the preset's.
        seed: The random seed, instead of the preset's.
        rate: The learning rate, instead of the preset's.
    """
    from gramstyle.training import train_preset

    changes = _drop_omitted(steps=steps, batch=batch, crop=crop, seed=seed, rate=rate)
    flags = _drop_omitted(
        style=style,
        start=start,
        resume=resume,
        minutes=minutes,
        device=device,
        precision=precision,
        workers=workers,
        save_every=save_every,
        overwrite=overwrite,
    )
    print(train_preset(model, preset, changes, content=content, out=out, **flags))


def run_benchmark(
    *,
    sizes: Annotated[list[int] | None, _MULTIPLE] = None,
    methods: Annotated[list[str] | None, _MULTIPLE] = None,
    repeats: int | None = None,
    training: Annotated[list[str] | None, _MULTIPLE] = None,
    megapixels: Annotated[list[float] | None, _MULTIPLE] = None,
    masks: bool | None = None,
    plugin: Plugins = None,
    device: Device = None,
) -> None:
    """Time every method, and the literal algorithms beside them.

    Args:
        sizes: The contents' sides in pixels.
        methods: The methods to time; by default all.
        repeats: The number of timed runs of each.
        training: Time the training of these models instead.
        megapixels: Time photographs of these sizes instead.
        masks: Give those photographs two regions.
    """
    from gramstyle.benchmark.report import generate_report

    flags = _drop_omitted(
        sizes=sizes,
        methods=methods,
        repeats=repeats,
        training=training,
        megapixels=megapixels,
        masks=masks,
        plugins=plugin,
        device=device,
    )
    for index, table in enumerate(generate_report(**flags)):
        print(f"\n{table}" if index else table, flush=True)


def run_student(out: str, /, *, nbgrader: bool | None = None, overwrite: Overwrite = False) -> None:
    """Write the notebooks without their solutions.

    Args:
        out: The output directory.
        nbgrader: Write an nbgrader course directory, with the solutions, instead.
    """
    from gramstyle.course.student import write_student_edition

    write_student_edition(expand_path(out), overwrite=overwrite, **_drop_omitted(nbgrader=nbgrader))
