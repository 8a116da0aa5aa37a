"""Makes the guides' pictures by running anychip: `python -m tools.pictures`.

It needs the `hub` extra, scikit-image for its photos, and `chromium` on the path.
"""

import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

import attrs
import numpy as np
from PIL import Image, ImageDraw, ImageFont

import anychip
from examples.photos import sample

FOLDER = Path(__file__).parents[1] / "docs" / "images"
DETECTOR = "hf:facebook/detr-resnet-50"
GAP = 16


def save_row(name: str, panels: list[Image.Image], titles: tuple[str, ...] = ()) -> None:
    width = sum(panel.width + GAP for panel in panels) - GAP
    height = max(panel.height for panel in panels)
    sheet = Image.new("RGB", (width, height + (36 if titles else 0)), "white")
    left = 0
    for index, panel in enumerate(panels):
        sheet.paste(panel, (left, 0))
        if titles:
            below = (left + panel.width / 2, height + 8)
            ImageDraw.Draw(sheet).text(
                below, titles[index], "black", ImageFont.load_default(18), anchor="ma"
            )
        left += panel.width + GAP
    sheet.save(FOLDER / name, quality=85, optimize=True)


def draw_fits(device: anychip.Device) -> None:
    photo = device.decode(sample("coffee.png"))
    panels = [Image.fromarray(photo.resize(336, 224, antialias=True).numpy())]
    for fit in ("stretch", "letterbox", "crop"):
        recipe = anychip.Preprocess(224, 224, fit=fit, antialias=True, layout="nhwc", dtype="uint8")
        panels.append(Image.fromarray(np.array(device.preprocess([photo], recipe))[0]))
    save_row("fits.jpg", panels, ("the photo", "stretch", "letterbox", "crop"))


def draw_results(device: anychip.Device) -> None:
    model = device.load(DETECTOR)
    panels = []
    for name in ("astronaut.png", "coffee.png"):
        drawing = model.predict(sample(name), confidence=0.9).draw()
        width = drawing.width * 400 // drawing.height
        panels.append(Image.fromarray(drawing.resize(width, 400, antialias=True).numpy()))
    save_row("results.jpg", panels)


def shoot_comparison(scratch: Path) -> None:
    """The second side has red and blue swapped, so that the page has a fault to show."""
    right = anychip.Preprocess(
        480, 320, antialias=True, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)
    )
    recipes = [right, attrs.evolve(right, channels="bgr")]
    with contextlib.chdir(scratch):  # The page shows each input's path.
        photo = shutil.copy(sample("coffee.png"), "coffee.png")
        found = anychip.compare(DETECTOR, [photo], ["cpu", "ascend-sim"], preprocess=recipes)
    page, shot = scratch / "page.html", scratch / "page.png"
    found.save_html(page)
    # Chromium's sandbox does not start in a container, and the page is our own.
    browser = ["chromium", "--headless", "--no-sandbox", "--hide-scrollbars"]
    window = ["--window-size=1000,1275", f"--screenshot={shot}", f"--user-data-dir={scratch}"]
    subprocess.run([*browser, *window, page.as_uri()], check=True, capture_output=True)
    with Image.open(shot) as image:
        image.convert("RGB").quantize(128).save(FOLDER / "compare.png", optimize=True)


def main() -> None:
    with anychip.open("cpu") as device:
        draw_fits(device)
        draw_results(device)
    with tempfile.TemporaryDirectory() as scratch:
        shoot_comparison(Path(scratch))


if __name__ == "__main__":
    main()
