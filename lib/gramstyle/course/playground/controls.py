"""The playground's controls, and what each of them does."""

import html
import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from time import perf_counter
from typing import Any

import ipywidgets as widgets
import torch
from PIL import Image

from gramstyle import samples
from gramstyle.course.playground.upload import UploadButton
from gramstyle.errors import InputError
from gramstyle.files import PathLike
from gramstyle.files.atomic_write import expand_path
from gramstyle.images import ImageLike, read_image, shrink, write_image
from gramstyle.methods import METHODS
from gramstyle.methods.rendering import resize_image
from gramstyle.methods.stylization import enlarge_result, stylize
from gramstyle.pipeline.sizes import compute_output_size
from gramstyle.pipeline.style import Style

PREVIEW_PIXELS = 512 * 512
_ERROR_STYLE = "color: #8a1010; background: #fdecec; border-left: 4px solid; padding: 0 0.5em"


class Playground:
    """Widgets that stylize a preview at every change, and save that result at full size.

    Args:
        device: The device to stylize on.
        out: The directory for saved images.

    Attributes:
        view: The widget to display.
        result: The image that is shown, or None after an error.
    """

    def __init__(self, device: torch.device, out: PathLike = "results") -> None:
        self.device, self.output_directory = device, expand_path(out)
        self.result: Image.Image | None = None
        photos, paintings = samples.photos(), samples.paintings()
        self._sources: dict[str, ImageLike] = {
            name: samples.path(name) for name in photos + paintings
        }
        self._previews: dict[str, Image.Image] = {}
        self._styles: dict[str, Style] = {}
        self._is_updating_menus = False

        self.content = _create_menu("Content", photos, "red-panda")
        self.style = _create_menu("Style", paintings + photos, "van-gogh-starry-night")
        self.second_style = _create_menu("Second style", ["(none)", *self.style.options], "(none)")
        self.method = _create_menu("Method", list(METHODS), "compact")
        self.second_weight = _create_slider("Second weight", 0.5, 0, 1, 0.05)
        self.strength = _create_slider("Strength", 1, 0, 1, 0.05)
        self.stroke_scale = _create_slider("Stroke scale", 1, 0.5, 3, 0.25)
        self.refinement_steps = widgets.IntSlider(
            0, max=50, step=5, description="Refinement steps", continuous_update=False
        )
        self.preserve_color = widgets.Checkbox(description="Preserve the content's color")
        sizes = [("the content's", 0), *((f"{side} px", side) for side in (512, 1024, 2048, 4096))]
        self.output_long_side = _create_menu("Saved long side", sizes, 0)
        self.image = widgets.Image(format="jpeg")
        self.status = widgets.HTML()
        self.save_button = widgets.Button(description="Save full size", icon="download")
        self.view = self._connect_controls()
        self.update_preview()

    def update_preview(self, _: Any = None) -> None:
        """Stylize the preview with the controls' values, and show the result or the error."""
        if self._is_updating_menus:
            return
        # A slow method would queue a result for every position that a slider passes.
        is_fast = self.method.value == "compact" and not self.refinement_steps.value
        for slider in self.strength, self.second_weight, self.stroke_scale:
            slider.continuous_update = is_fast
        self.second_weight.disabled = not self.second_style.index
        self.result = None
        with self._report_errors():
            start_time = perf_counter()
            self.result = self._stylize_preview()
            encoded = io.BytesIO()
            self.result.convert("RGB").save(encoded, "JPEG", quality=90)
            self.image.value = encoded.getvalue()
            settings = f"{self.method.value} at strength {self.strength.value:.2f}"
            self._show_status(f"{settings}: {1000 * (perf_counter() - start_time):.0f} ms")
        self.save_button.disabled = self.result is None
        self.image.layout.visibility = "hidden" if self.result is None else "visible"

    def save_result(self, _: Any = None) -> None:
        """Write the image that is shown to a new file, enlarged to the chosen long side."""
        if self.result is None:
            return
        with self._report_errors():
            content = read_image(self._sources[self.content.value])
            width, height = compute_output_size(content.size, self.output_long_side.value or None)
            content = resize_image(content, (width, height))
            paths = (self.output_directory / f"playground-{number}.png" for number in count(1))
            path = next(path for path in paths if not path.exists(follow_symlinks=False))
            write_image(enlarge_result(self.result, content, str(self.device)), path, stamp={})
            self._show_status(f"Saved {path}, {width} x {height} px")

    def add_upload(self, menu: widgets.Dropdown, file_name: str, data: bytes) -> None:
        """Add an image to every menu and select it in `menu`. The other choices are kept."""
        suffixes = (f" ({number})" if number > 1 else "" for number in count(1))
        names = (f"uploaded: {file_name}{suffix}" for suffix in suffixes)
        name = next(name for name in names if name not in self._sources)
        with self._report_errors():
            self._previews[name] = _shrink_to_preview(read_image(data, f"upload {file_name}"))
            self._sources[name] = data
            self._is_updating_menus = True
            for dropdown in self.content, self.style, self.second_style:
                value = name if dropdown is menu else dropdown.value
                dropdown.options = [*dropdown.options, name]  # This selects the first option.
                dropdown.value = value
            self._is_updating_menus = False
            self.update_preview()

    def _connect_controls(self) -> widgets.Widget:
        controls = [self.content, self.style, self.second_style, self.second_weight, self.method]
        controls += [self.strength, self.stroke_scale, self.refinement_steps, self.preserve_color]
        for control in controls:
            control.observe(self.update_preview, "value")
        self.save_button.on_click(self.save_result)
        controls.append(self.output_long_side)
        for control in controls:
            control.style.description_width, control.layout.width = "125px", "360px"
        upload_buttons = [
            UploadButton(f"Upload {role}", partial(self.add_upload, menu), self._show_error)
            for role, menu in (("content", self.content), ("style", self.style))
        ]
        panel = widgets.VBox([widgets.HBox(upload_buttons), *controls, self.save_button])
        self.image.layout = {"max_width": "100%", "max_height": "390px", "object_fit": "contain"}
        body = widgets.Box(
            [panel, widgets.Box([self.image], layout={"flex": "1 1 300px"})],
            layout={"flex_flow": "row wrap", "align_items": "flex-start"},
        )
        return widgets.VBox([self.status, body])

    def _stylize_preview(self) -> Image.Image:
        name = self.content.value
        if name not in self._previews:
            self._previews[name] = _shrink_to_preview(read_image(self._sources[name]))
        styles, weights = [self._get_style(self.style.value)], [1.0]
        if self.second_style.index:
            styles.append(self._get_style(self.second_style.value))
            weights = [1 - self.second_weight.value, self.second_weight.value]
        return stylize(
            self._previews[name],
            styles,
            self.method.value,
            self.strength.value,
            style_weights=weights,
            device=self.device,
            stroke_scale=self.stroke_scale.value,
            preserve_color=self.preserve_color.value,
            refinement_steps=self.refinement_steps.value,
        )

    def _get_style(self, name: str) -> Style:
        if name not in self._styles:
            self._styles[name] = Style(self._sources[name])
        return self._styles[name]

    @contextmanager
    def _report_errors(self) -> Iterator[None]:
        """Show any exception: one that a widget's callback raises goes to a hidden log."""
        self._show_status("Working...")
        try:
            yield
        except KeyboardInterrupt:
            self._show_error("Interrupted. Change a control to continue.")
        except (InputError, OSError) as error:
            self._show_error(str(error))
        except Exception as error:
            self._show_error(f"{type(error).__name__}: {error}")

    def _show_status(self, text: str) -> None:
        self.status.value = f'<div role="status">{html.escape(text)}</div>'

    def _show_error(self, text: str) -> None:
        content = f"<b>Error:</b> {html.escape(text)}"
        self.status.value = f'<div role="alert" style="{_ERROR_STYLE}">{content}</div>'


def _create_menu(description: str, options: list[Any], value: Any) -> widgets.Dropdown:
    return widgets.Dropdown(description=description, options=options, value=value)


def _create_slider(
    description: str, value: float, minimum: float, maximum: float, step: float
) -> widgets.FloatSlider:
    return widgets.FloatSlider(value, min=minimum, max=maximum, step=step, description=description)


def _shrink_to_preview(image: Image.Image) -> Image.Image:
    return shrink(image, round((PREVIEW_PIXELS * min(image.size) / max(image.size)) ** 0.5))
