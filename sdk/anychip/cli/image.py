import re
from typing import get_args

import click

import anychip
from anychip._support.command_line import backend_option, printable
from anychip._support.output_files import check_output, head_of
from anychip.imaging.colour import ALPHAS, Alpha
from anychip.imaging.formats import SIGNATURE_BYTES, codec_of
from anychip.imaging.geometry import Align
from anychip.imaging.recipe import FILTERS

Numbers = tuple[int, ...]


class _Numbers(click.ParamType[Numbers]):
    """Whole numbers in a pattern such as WxH."""

    def __init__(self, *patterns: str) -> None:
        self.name = "|".join(patterns)

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> Numbers:
        text = "".join(value.split()).lower().replace("\N{MULTIPLICATION SIGN}", "x")
        if not re.fullmatch(re.sub("[A-Z]", r"-?\\d{1,12}", self.name), text):
            self.fail(f"write {value!r} as {self.name.replace('|', ' or ')}", param, ctx)
        return tuple(map(int, re.split("[,x]", text)))


def _is_image(path: str) -> bool:
    return codec_of(head_of(path, SIGNATURE_BYTES)) is not None


@click.command()
@click.argument("source", metavar="INPUT")
@click.argument("output")
@click.option("--crop", type=_Numbers("X,Y,WxH"), help="Cut this out, before any resizing.")
@click.option("--resize", type=_Numbers("WxH"), help="Stretch to this size.")
@click.option("--letterbox", type=_Numbers("WxH"), help="Fit to this size, keeping the shape.")
@click.option(
    "--align",
    type=click.Choice(get_args(Align), False),
    default="center",
    show_default=True,
    help="Where --letterbox puts the image.",
)
@click.option("--fill", type=_Numbers("N", "R,G,B"), default="114", show_default=True)
@click.option("--filter", type=click.Choice(FILTERS, False), default="bilinear", show_default=True)
@click.option("--antialias", is_flag=True, help="Resample as Pillow does, not as OpenCV.")
@click.option("--quality", type=click.IntRange(1, 100), default=90, show_default=True)
@click.option(
    "--alpha",
    type=click.Choice(ALPHAS, False),
    default="white",
    show_default=True,
    help="Lay transparency on white, or drop it.",
)
@backend_option
def command(
    source: str,
    output: str,
    crop: Numbers | None,
    resize: Numbers | None,
    letterbox: Numbers | None,
    align: Align,
    fill: Numbers,
    filter: str,
    antialias: bool,
    quality: int,
    alpha: Alpha,
    backend: str | None,
) -> None:
    """Crop, resize or letterbox an image, and save it as JPEG or PNG."""
    if resize and letterbox:
        raise click.UsageError("Give --resize or --letterbox, not both.")
    if align != "center" and not letterbox:
        raise click.UsageError("--align is for --letterbox. Give that too, or leave --align out.")
    check_output(output, "an image", _is_image, [source])
    with anychip.open(backend) as device:
        image = device.decode(source, alpha=alpha)
        if crop:
            image = image.crop(*crop)
        if resize:
            image = image.resize(*resize, filter=filter, antialias=antialias)
        if letterbox:
            width, height = letterbox
            image = image.letterbox(
                width, height, fill, filter=filter, antialias=antialias, align=align
            )
        image.save(output, quality)
    click.echo(printable(f"Wrote {output} ({image.size})"))
