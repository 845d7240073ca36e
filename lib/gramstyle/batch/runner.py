"""The batch loop, which overlaps decoding and writing with stylizing."""

import errno
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import batched, groupby
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from tqdm import tqdm

from gramstyle import batch_report
from gramstyle.batch.plan import Pair, check_outputs_are_not_inputs, get_masks, plan_batch
from gramstyle.batch.single_file import attribute_errors_to
from gramstyle.batch.stamps import Stamper
from gramstyle.batch.store import Destination, ResultStore
from gramstyle.batch_report import COLUMNS, SHEET, TABLE
from gramstyle.errors import InputError
from gramstyle.files import PathLike
from gramstyle.files.atomic_write import describe_error, expand_path
from gramstyle.files.outputs import OutputDirectory
from gramstyle.images import read_image, write_image
from gramstyle.methods import DEFAULT_METHOD
from gramstyle.methods.settings import Settings, validate_settings
from gramstyle.methods.stylization import stylize_many
from gramstyle.parameters import as_list
from gramstyle.pipeline.style import Style, read_styles

# A larger image is neither decoded ahead nor queued for writing, which bounds the memory.
_MAX_QUEUED_PIXELS = 26_000_000
_MAX_GROUP_PIXELS = 4_200_000
_MAX_GROUP_SIZE = 8
logger = logging.getLogger("gramstyle")


def stylize_batch(
    content: PathLike,
    style: PathLike | Sequence[PathLike],
    out: PathLike,
    method: str = DEFAULT_METHOD,
    *,
    progress: bool = True,
    overwrite: bool = False,
    **options: Any,
) -> list[dict[str, Any]]:
    """Stylize every content with every style, keeping the results that are already finished.

    Args:
        content: An image file, or a directory that is searched at any depth.
        style: An image file, a directory of styles to apply in turn, or a list of files to mix.
        out: The directory for the results, `batch.csv` and `contact-sheet.jpg`.
        method: The method's name.
        progress: Show a progress bar.
        overwrite: Replace whatever has a result's name, and keep no earlier results.
        **options: The options of `stylize`.

    Returns:
        This run's rows of `batch.csv`: one per pair, whose `status` is "made", "kept" or "failed",
        and then one per "skipped" file.

    Raises:
        InputError: An option, mask or named style is invalid, or `out` is unusable or locked.
        OSError: The disk is full.
    """
    root, styles = expand_path(out), as_list(style)
    settings = validate_settings(len(styles), method, **options)
    plan = plan_batch(content, styles, root)
    check_outputs_are_not_inputs(
        [root / TABLE, root / SHEET, *(root / pair.get_result_name() for pair in plan.pairs)],
        [
            *{path for pair in plan.pairs for path in (pair.content, *pair.styles)},
            *get_masks(options),
        ],
    )
    with OutputDirectory(
        root, overwrite=overwrite, recognize=batch_report.is_unedited_report
    ) as directory:
        directory.check(TABLE, SHEET)
        stamper = Stamper(method, options, settings)
        thumbnail_side = batch_report.choose_thumbnail_side(len(plan.pairs))
        store = ResultStore(directory, stamper, method, thumbnail_side)
        runner = _Runner(root, store, method, options, settings, thumbnail_side)
        if not expand_path(styles[0]).is_dir():
            runner.load_styles(plan.pairs[0].styles)
        tasks = [_Task(pair, _create_row(pair, stamper.description)) for pair in plan.pairs]
        runner.run(tasks, progress)
        skipped_rows = [
            dict.fromkeys(COLUMNS, "") | {column: str(path), "status": "skipped", "error": reason}
            for column, skipped in (
                ("content", plan.skipped_contents),
                ("style", plan.skipped_styles),
            )
            for path, reason in skipped.items()
        ]
        rows = [*(task.row for task in tasks), *skipped_rows]
        thumbnails = {task.row["output"]: task.thumbnail for task in tasks if task.thumbnail}
        batch_report.write_report(directory, rows, thumbnails)
    if skipped_rows:
        logger.warning("files skipped: %d; see %s", len(skipped_rows), root / TABLE)
    return rows


def _create_row(pair: Pair, description: str) -> dict[str, Any]:
    style = " + ".join(map(str, pair.styles))
    given = {"content": str(pair.content), "style": style, "settings": description}
    return dict.fromkeys(COLUMNS, "") | given


@dataclass
class _Task:
    pair: Pair
    row: dict[str, Any]
    destination: Destination | None = None
    image: Image.Image | None = None
    thumbnail: Image.Image | None = None

    def finish(self, status: str, name: Path, seconds: float, thumbnail: Image.Image) -> None:
        self.row |= {"output": name.as_posix(), "status": status, "seconds": seconds}
        self.thumbnail = thumbnail

    @contextmanager
    def record_failure(self) -> Iterator[None]:
        """Record an expected error in the row. A full disk ends the batch."""
        try:
            with attribute_errors_to(self.pair.content):
                yield
        except (InputError, OSError) as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise
            self.row |= {"status": "failed", "error": describe_error(error)}
            logger.warning("failed %s", self.row["error"])


def _choose_group_size(device: torch.device, pixel_count: int) -> int:
    """Return how many equal-sized images to stylize at once. A CPU gains nothing from several."""
    limit = 1 if device.type == "cpu" else _MAX_GROUP_SIZE
    return max(1, min(limit, _MAX_GROUP_PIXELS // pixel_count))


class _Runner:
    """Reader threads decode, the calling thread stylizes, and writer threads encode."""

    def __init__(
        self,
        root: Path,
        store: ResultStore,
        method: str,
        options: dict[str, Any],
        settings: Settings,
        thumbnail_side: int,
    ) -> None:
        self._root, self._store, self._method, self._settings = root, store, method, settings
        self._thumbnail_side = thumbnail_side
        self._options = dict(options)
        self._style_size = self._options.pop("style_size", None)
        self._style_masks = self._options.pop("style_mask", None)
        self._loaded_styles: dict[tuple[Path, ...], list[Style]] = {}

    def load_styles(self, paths: tuple[Path, ...]) -> list[Style]:
        if paths not in self._loaded_styles:
            styles = read_styles(list(paths), self._style_size, self._style_masks)
            self._loaded_styles = {paths: styles}
        return self._loaded_styles[paths]

    def run(self, tasks: list[_Task], progress: bool) -> None:
        worker_count = min(8, max(1, torch.get_num_threads() // 2))
        readers, writers = ThreadPoolExecutor(worker_count), ThreadPoolExecutor(worker_count)
        writes: deque[Future[None]] = deque()
        with ExitStack() as stack:
            stack.enter_context(writers)  # An interrupted batch still writes what it has computed.
            stack.callback(readers.shutdown, cancel_futures=True)
            prepared = _map_ahead(readers, self._prepare, tasks, worker_count + 1)
            progress_bar = tqdm(
                prepared, self._method, len(tasks), unit="image", disable=not progress
            )
            for group in self._group(stack.enter_context(progress_bar)):
                for task, result, seconds in self._stylize(group):
                    writes.append(writers.submit(self._write, task, result, seconds))
                    is_large = result.width * result.height > _MAX_QUEUED_PIXELS
                    while writes and (is_large or writes[0].done() or len(writes) > worker_count):
                        writes.popleft().result()
            for write in writes:
                write.result()

    def _prepare(self, task: _Task) -> _Task:
        with task.record_failure():
            task.destination = destination = self._store.find_destination(task.pair)
            if destination.thumbnail:
                seconds = destination.stamp.get("seconds", "")
                task.finish("kept", destination.name, seconds, destination.thumbnail)
            else:
                # `_stylize` reads a larger image, or reports why this one is unreadable.
                with suppress(InputError):
                    limit = min(_MAX_QUEUED_PIXELS, self._settings.method.max_pixels)
                    task.image = read_image(task.pair.content, max_pixels=limit)
        return task

    def _group(self, tasks: Iterable[_Task]) -> Iterator[tuple[_Task, ...]]:
        """Group the unfinished tasks that are adjacent and have equal styles and sizes."""
        unfinished = (task for task in tasks if not task.row["status"])
        runs = groupby(unfinished, lambda task: (task.pair.styles, task.image and task.image.size))
        for (_, size), run in runs:
            group_size = _choose_group_size(self._settings.device, size[0] * size[1]) if size else 1
            yield from batched(run, group_size)

    def _stylize(self, group: tuple[_Task, ...]) -> list[tuple[_Task, Image.Image, float]]:
        if len(group) > 1:
            # After a failure, such as a lack of memory, each image is tried alone.
            with suppress(InputError), attribute_errors_to(group[0].pair.content):
                return self._stylize_together(group)
        results = []
        for task in group:
            with task.record_failure():
                results += self._stylize_together((task,))
            task.image = None
        return results

    def _stylize_together(self, group: tuple[_Task, ...]) -> list[tuple[_Task, Image.Image, float]]:
        styles = self.load_styles(group[0].pair.styles)
        contents = [task.image or task.pair.content for task in group]
        start_time = time.perf_counter()
        results = stylize_many(contents, styles, self._method, **self._options)
        seconds = round((time.perf_counter() - start_time) / len(group), 3)
        for task in group:
            task.image = None
        return [(task, result, seconds) for task, result in zip(group, results, strict=True)]

    def _write(self, task: _Task, result: Image.Image, seconds: float) -> None:
        destination = task.destination
        assert destination is not None
        with task.record_failure():
            path, stamp = self._root / destination.name, destination.stamp | {"seconds": seconds}
            write_image(result, path, stamp, keep_previous=destination.keep_previous)
            thumbnail = batch_report.create_thumbnail(result, self._thumbnail_side)
            task.finish("made", destination.name, seconds, thumbnail)


def _map_ahead(
    executor: ThreadPoolExecutor, function: Callable[[_Task], _Task], tasks: list[_Task], depth: int
) -> Iterator[_Task]:
    """Like `executor.map`, but with at most `depth` results waiting."""
    futures: deque[Future[_Task]] = deque()
    for task in tasks:
        futures.append(executor.submit(function, task))
        if len(futures) > depth:
            yield futures.popleft().result()
    while futures:
        yield futures.popleft().result()
