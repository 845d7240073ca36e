import csv
import errno
import os
import shutil
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import gramstyle
from gramstyle import InputError, stylize
from gramstyle.batch import runner, single_file, stylize_batch, stylize_file
from gramstyle.files.outputs import OutputDirectory
from gramstyle.images import writing
from gramstyle.methods import METHODS

FIXTURE = Path(__file__).parent / "fixtures" / "batch-0.3.0"
CONTENT_NAMES = ["=1+1.png", "a.jpg", "a.png", "sub/a.png"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, photo, painting):
    monkeypatch.chdir(tmp_path)
    Path("in/sub").mkdir(parents=True)
    for name in CONTENT_NAMES:
        photo.save(f"in/{name}")
    for name in ".DS_Store", "._a.jpg", "Thumbs.db":
        Path("in", name).write_text("system file")
    painting.save("s.png")


def run_batch(out="out", method="compact", content="in", style="s.png", **options):
    rows = stylize_batch(content, style, out, method, progress=False, **options)
    return [row["status"] for row in rows]


def read_table(directory="out"):
    with Path(directory, "batch.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def read_results(directory="out"):
    return {path: path.read_bytes() for path in Path(directory).rglob("*.png")}


def assert_same_pixels(path, expected):
    assert np.array_equal(Image.open(path), expected)


def test_every_file_gets_a_row():
    Path("in/bad.jpg").write_text("text")
    Path("in/notes.txt").write_text("text")
    os.mkfifo("in/fifo.png")
    run_batch()
    rows = read_table()
    assert [(row["content"], row["status"], row["output"]) for row in rows] == [
        ("in/=1+1.png", "made", "'=1+1.png--s.png.png"),
        ("in/a.jpg", "made", "a.jpg--s.png.png"),
        ("in/a.png", "made", "a.png--s.png.png"),
        ("in/bad.jpg", "failed", ""),
        ("in/sub/a.png", "made", "sub/a.png--s.png.png"),
        ("in/fifo.png", "skipped", ""),
        ("in/notes.txt", "skipped", ""),
    ]
    assert "bad.jpg: not an image" in rows[3]["error"]
    assert_same_pixels("out/a.png--s.png.png", stylize("in/a.png", "s.png", "compact"))
    assert np.asarray(Image.open("out/contact-sheet.jpg")).std() > 10


def test_unreadable_style_fails_its_own_pairs_only():
    Path("styles").mkdir()
    Path("styles/bad.png").write_text("text")
    shutil.copy("s.png", "styles")
    assert run_batch(content="in/a.png", style="styles") == ["failed", "made"]
    with pytest.raises(InputError, match=r"bad\.png: not an image"):
        run_batch("other", style="styles/bad.png")
    assert not Path("other").exists()


def test_changed_input_is_redone_and_its_earlier_result_kept(photo):
    assert run_batch() == ["made"] * 4
    assert run_batch(strength=1, device="cpu") == ["kept"] * 4
    earlier = Path("out/a.jpg--s.png.png").read_bytes()
    photo.rotate(90).save("in/a.jpg")
    assert run_batch() == ["kept", "made", "kept", "kept"]
    assert_same_pixels("out/a.jpg--s.png.png", stylize("in/a.jpg", "s.png", "compact"))
    assert Path("out/a.jpg--s.png.1.png").read_bytes() == earlier
    assert len(read_table()) == 4


def test_results_of_other_settings_keep_their_names_and_rows():
    run_batch()
    earlier = read_results()
    assert run_batch(strength=0.5) == ["made"] * 4
    assert run_batch(strength=0.5) == run_batch() == ["kept"] * 4
    assert earlier.items() < read_results().items()
    outputs = {Path("out", row["output"].lstrip("'")) for row in read_table()}
    assert outputs == set(read_results()) and len(outputs) == 8


def test_changed_registered_method_is_redone():
    def scale_features(content, style):
        return content

    def run_registered(transform):
        gramstyle.register_transform("scale", layers=("relu1_1",))(transform)
        return run_batch(method="scale", content="in/a.png")

    try:
        assert [run_registered(scale_features) for _ in range(2)] == [["made"], ["kept"]]
        assert run_registered(lambda content, style: content / 2) == ["made"]
    finally:
        del METHODS["scale"]


def test_batch_of_release_0_3_0_resumes():
    shutil.copytree(FIXTURE, ".", dirs_exist_ok=True)
    Path("results/sub/b.png--style.png.png").unlink()
    earlier = read_results("results")
    arguments = "results", "compact", "photos", "style.png"
    assert run_batch(*arguments, strength=0.5) == ["kept", "made"]
    assert run_batch(*arguments, strength=0.25) == ["made", "made"]
    assert earlier.items() < read_results("results").items()
    assert len(read_table("results")) == 4


def test_edited_table_of_release_0_3_0_is_refused():
    shutil.copytree(FIXTURE, ".", dirs_exist_ok=True)
    with Path("results/batch.csv").open("a") as table:
        table.write("a note\n")
    with pytest.raises(InputError, match=r"batch\.csv: .*--overwrite"):
        run_batch("results", "compact", "photos", "style.png")


def test_truncated_result_is_redone():
    run_batch()
    path = Path("out/a.png--s.png.png")
    path.write_bytes(path.read_bytes()[:2000])
    assert run_batch() == ["kept", "kept", "made", "kept"]
    assert_same_pixels(path, stylize("in/a.png", "s.png", "compact"))


def test_overlong_names_are_shortened_and_stay_distinct():
    for suffix in "12":
        shutil.copy("in/a.png", f"in/{'é' * 123}{suffix}.png")
    assert run_batch(style=["s.png"] * 3) == ["made"] * 6
    assert len(read_results()) == 6


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_interrupted_batch_leaves_complete_files_and_resumes(error, monkeypatch):
    save = writing.save_image

    def fail_after_two(image, path, stamp):
        if len(list(Path("out").glob("[!.]*.png"))) == 2:
            path.write_bytes(b"partial")
            raise error
        save(image, path, stamp)

    with monkeypatch.context() as patch, pytest.raises(type(error)):
        patch.setattr(writing, "save_image", fail_after_two)
        patch.setattr(torch, "get_num_threads", lambda: 1)
        run_batch()
    assert len([path for path in Path("out").rglob("*") if path.is_file()]) == 2
    assert run_batch() == ["kept", "kept", "made", "made"]


@pytest.mark.parametrize("name", ["batch.csv", "contact-sheet.jpg"])
def test_users_file_with_a_report_name_stops_the_batch_before_any_work(name):
    Path("out").mkdir()
    Path("out", name).write_text("user")
    with pytest.raises(InputError, match="not written by gramstyle"):
        run_batch()
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {name: "user"}


def test_users_file_with_a_result_name_fails_that_pair():
    Path("out").mkdir()
    Path("out/a.jpg--s.png.png").write_text("user")
    assert run_batch() == ["made", "failed", "made", "made"]
    assert Path("out/a.jpg--s.png.png").read_text() == "user"
    assert run_batch(overwrite=True) == ["kept", "made", "kept", "kept"]


def test_output_directory_must_be_separate_and_unlocked():
    with pytest.raises(InputError, match="directory of their own"):
        run_batch("in")
    with OutputDirectory("out"), pytest.raises(InputError, match="another gramstyle run"):
        run_batch()


def test_outputs_never_become_inputs():
    stylize_file("in/a.png", ["s.png"], "in/single.jpg", "compact")
    assert run_batch("in/first") == ["made"] * 4 + ["skipped"]
    assert run_batch("in/second") == ["made"] * 4 + ["skipped"] * 7


def test_decoding_and_writing_overlap_stylizing(monkeypatch):
    read, write, stylize_many = runner.read_image, runner.write_image, runner.stylize_many
    next_is_read, second_has_started = threading.Event(), threading.Event()
    call_count = 0

    def read_and_signal(path, **options):
        if path.name == CONTENT_NAMES[1]:
            next_is_read.set()
        return read(path, **options)

    def stylize_after_read(*arguments, **options):
        nonlocal call_count
        assert next_is_read.wait(30)
        call_count += 1
        if call_count == 2:
            second_has_started.set()
        return stylize_many(*arguments, **options)

    def write_after_start(*arguments, **options):
        assert second_has_started.wait(30)
        write(*arguments, **options)

    monkeypatch.setattr(runner, "read_image", read_and_signal)
    monkeypatch.setattr(runner, "stylize_many", stylize_after_read)
    monkeypatch.setattr(runner, "write_image", write_after_start)
    assert run_batch(device="cpu") == ["made"] * 4


def test_few_images_are_in_memory_at_once(photo, monkeypatch):
    for index in range(96):
        photo.resize((16, 16)).save(f"in/{index}.png")
    references, live_counts = [], []

    def copy_contents(contents, *arguments, **options):
        results = [content.copy() for content in contents]
        references.extend(map(weakref.ref, [*contents, *results]))
        live_counts.append(sum(reference() is not None for reference in references))
        return results

    monkeypatch.setattr(runner, "stylize_many", copy_contents)
    assert run_batch(device="cpu") == ["made"] * 100
    assert max(live_counts) <= 16


def test_equal_sized_images_are_grouped_and_retried_alone(photo, monkeypatch):
    photo.resize((48, 32)).save("in/z.png")
    stylize_many, group_sizes = runner.stylize_many, []

    def fail_for_three(contents, *arguments, **options):
        group_sizes.append(len(contents))
        if len(contents) == 3:
            raise torch.OutOfMemoryError
        return stylize_many(contents, *arguments, **options)

    monkeypatch.setattr(runner, "stylize_many", fail_for_three)
    for size, expected in (2, [2, 2, 1]), (3, [3, 1, 1, 1, 1, 1]):
        group_sizes.clear()
        monkeypatch.setattr(runner, "_choose_group_size", lambda *_, size=size: size)
        assert run_batch(f"out-{size}", device="cpu") == ["made"] * 5
        assert group_sizes == expected
        assert_same_pixels(
            f"out-{size}/a.jpg--s.png.png", stylize("in/a.jpg", "s.png", "compact", device="cpu")
        )


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_single_result_keeps_a_different_earlier_result(suffix):
    Path(f"o{suffix}").touch()
    for strength in 1, 1, 0.5:
        stylize_file("in/a.png", ["s.png"], f"o{suffix}", "compact", strength=strength)
    assert sorted(map(str, Path().glob("o.*"))) == [f"o.1{suffix}", f"o{suffix}"]
    stylize_file("in/a.png", ["s.png"], f"o{suffix}", "compact", overwrite=True)
    assert Path(f"o{suffix}").read_bytes() == Path(f"o.1{suffix}").read_bytes()


@pytest.mark.parametrize(
    ("content", "out", "message"),
    [
        ("in/a.png", "in/../s.png", "one of the inputs"),
        ("in/a.png", "in/a.jpg", "not written by gramstyle"),
        ("in/a.png", "s.png/o.png", "Not a directory"),
        ("transparent.png", "o.jpg", "transparency"),
        ("wide.png", "o.webp", "limit of 16383"),
    ],
)
def test_single_output_is_checked_before_stylizing(content, out, message, monkeypatch):
    Image.new("RGBA", (16, 16)).save("transparent.png")
    Image.new("L", (16384, 16)).save("wide.png")
    monkeypatch.setattr(single_file, "stylize", pytest.fail)
    with pytest.raises(InputError, match=message):
        stylize_file(content, ["s.png"], out, "compact")
