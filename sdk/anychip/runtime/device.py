"""An open chip."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, Self

from anychip import compiler, export
from anychip._support.checks import choice
from anychip._support.device_spec import CPU_BACKEND, DeviceSpec
from anychip._support.files import StrPath
from anychip._support.frameworks import framework_of
from anychip.bundles.bundle import Bundle
from anychip.compiler.arguments import ModelSource
from anychip.compiler.task_check import Subject, settle_task
from anychip.errors import ArgumentError
from anychip.hal import Backend, Capabilities
from anychip.imaging.colour import ALPHAS, Alpha
from anychip.imaging.encoded import Encoded, EncodedSource
from anychip.imaging.pixels import PixelSource
from anychip.imaging.recipe import RecipeSource, as_recipe
from anychip.runtime import stacks
from anychip.runtime.array_images import YuvArguments, surface_of
from anychip.runtime.batch import Batch
from anychip.runtime.dispatch import Runtime
from anychip.runtime.image import Image
from anychip.runtime.model import Model
from anychip.runtime.runner import Runner
from anychip.runtime.sources import ImageSource, as_any_list, make_job
from anychip.runtime.stats import Stats
from anychip.runtime.video import Video, checked_request
from anychip.runtime.video_writer import VideoWriter
from anychip.tasks.task import TaskSource, as_task
from anychip.video.sources import VideoSource


def open(spec: str | DeviceSpec | None = None) -> Device:
    """Open a device, on which to prepare images and run models.

    Args:
        spec: The device's name, as `NAME[:INDEX][,key=value...]`, such as "cpu,threads=1" or
            "cuda:1". The default is the variable ANYCHIP_BACKEND, or else "cpu". Every backend has
            the options `fallback=error`, which forbids doing a step on the CPU in the chip's place,
            and `host=`, which uses another machine's chip over SSH.

    Returns:
        The open device. Use it in a `with` statement, or call its `close` method.

    Raises:
        ArgumentError: The backend's name or one of its options is wrong.
        UnavailableError: The chip or its libraries are missing. anychip never switches to the CPU
            in that case.

    >>> with anychip.open("cpu,threads=1") as device:
    ...     device.decode("cat.jpg").size
    Size(width=640, height=480)
    """
    return Device(DeviceSpec.parse(spec))


class Device:
    """An open chip, which decodes and preprocesses images and loads models.

    `anychip.open` makes one. Threads may share it. It closes at the end of a `with` block. An image
    operation that the chip cannot do runs on the CPU, and is counted in `stats`.

    Attributes:
        spec: The name, index and options that it was opened with.
        backend: The backend that drives it.
        capabilities: The operations, formats and sizes that the chip itself takes.
        description: One line that says which chip it is.

    >>> with anychip.open("cpu") as device:
    ...     model = device.load("resnet18.onnx", preprocess="recipe.yaml")
    ...     model("cat.jpg")[0].shape
    (1, 1000)
    """

    def __init__(self, spec: str | DeviceSpec) -> None:
        spec = DeviceSpec.parse(spec)
        self._runtime = Runtime(spec)
        self.spec = spec
        self.backend: Backend = self._runtime.backend
        self.capabilities: Capabilities = self._runtime.driver.capabilities
        self.description: str = self._runtime.driver.description

    def __repr__(self) -> str:
        return f"<Device {self.spec}, closed>" if self.closed else f"<Device {self.spec}>"

    def __enter__(self) -> Self:
        with self._runtime.lifetime:
            return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    @property
    def closed(self) -> bool:
        """Whether the device has been closed."""
        return self._runtime.lifetime.closed

    @property
    def stats(self) -> Stats:
        """A snapshot of the device's counters, which can also be read after it is closed."""
        return self._runtime.stats()

    def memory_used(self) -> int | None:
        """Return the bytes in use on the chip, by this program and any other.

        The result is None if the chip has no memory of its own, as on `cpu`.
        """
        with self._runtime.lifetime:
            return self._runtime.driver.memory_used()

    def exercise(self) -> str | None:
        """Test the chip with no model, and return a line that says what was done.

        This is for a chip that takes hours to compile for, such as an FPGA. Other chips return
        None, and `anychip devices --check` tests those with a small model.
        """
        with self._runtime.lifetime:
            return self._runtime.driver.exercise()

    def close(self) -> None:
        """Wait for running calls, then free every image, batch and model.

        Safe to call more than once. NumPy arrays and `Outputs` stay valid.
        """
        self._runtime.close()

    def decode(self, source: EncodedSource | Encoded, *, alpha: Alpha = "white") -> Image:
        """Decode an image file, and turn it upright by its EXIF tag.

        The file may be a JPEG, PNG, WebP, BMP, TIFF, GIF, PPM, PGM, AVIF or JPEG 2000. Its content
        decides the format, never its name.

        Args:
            source: A path, the file's bytes, or a file that is open in binary mode.
            alpha: "white" lays transparency on white. "drop" shows the colours beneath it, as
                Pillow's `convert("RGB")` does.

        Returns:
            The image, on this device.

        Raises:
            ArgumentError: `source` is not a path, bytes or a binary file.
            FileError: The file cannot be read.
            ImageError: The file is damaged, too large, or in another format.

        >>> device.decode("cat.jpg")
        <Image 640x480 rgb on cpu>
        """
        runtime = self._runtime
        with runtime.lifetime:
            encoded = Encoded.read(source, choice("alpha", alpha, ALPHAS))
            surface = runtime.perform(
                "decode",
                lambda driver: driver.decode(encoded),
                codec=encoded.codec,
                transparency=encoded.needs_white,
                sizes=[encoded.size],
            )
            return Image(runtime, runtime.to_device(surface))

    def image(
        self,
        array: PixelSource,
        format: str = "rgb",
        *,
        size: tuple[int, int] | None = None,
        strides: tuple[int, int] | None = None,
        matrix: str | None = None,
        range: str | None = None,
        copy: bool = True,
        alpha: Alpha = "white",
    ) -> Image:
        """Make an image from pixels that are in memory.

        Args:
            array: uint8 pixels, as height x width x 3 for rgb and bgr, and height x width for gray.
                The YUV formats are laid out as in OpenCV, or are flat buffers. A Pillow image is
                turned upright by its EXIF tag.
            format: "rgb", "bgr", "gray", or one of the YUV formats "nv12", "i420" and "yuyv". I420
                gives an NV12 image. YUYV has more colour detail than that holds, and gives RGB.
            size: For YUV, the width and height without padding. A flat buffer needs it.
            strides: For YUV, the bytes in a row and the rows of luma, with padding.
            matrix: For YUV, "bt601" (the default), "bt709" or "bt2020".
            range: For YUV, "limited" (the default) or "full".
            copy: If false, the image may share the array's memory, which must then not change.
            alpha: What to do with a fourth channel or a Pillow image's transparency. "white" lays
                it on white, and "drop" shows the colours beneath it.

        Returns:
            The image, on this device.

        Raises:
            ArgumentError: The array is not uint8, or its shape does not fit the other arguments.
            ImageError: A Pillow image cannot be loaded.

        >>> device.image(numpy.zeros((480, 640, 3), "uint8"), "bgr")
        <Image 640x480 bgr on cpu>
        >>> device.image(bytes(64 * 48 * 3 // 2), "nv12", size=(64, 48))
        <Image 64x48 nv12 on cpu>
        >>> device.image(numpy.zeros((48, 64, 2), "uint8"), "yuyv")
        <Image 64x48 rgb on cpu>
        """
        runtime = self._runtime
        with runtime.lifetime:
            alpha = choice("alpha", alpha, ALPHAS)
            arguments = YuvArguments(size, strides, matrix, range)
            return Image(runtime, surface_of(runtime, array, format, arguments, alpha, not copy))

    def video(
        self,
        source: VideoSource,
        *,
        start: float = 0.0,
        timeout: float = 10.0,
        on_error: str = "raise",
        matrix: str | None = None,
        range: str | None = None,
        reconnect_for: float = 60.0,
    ) -> Video:
        """Open a video file, a network stream or a camera, to read its frames on this device.

        The chip decodes it if it can. Otherwise the CPU does, which is counted in `stats`. It needs
        the extra `anychip[video]`.

        Args:
            source: A path, an rtsp://, rtsps://, http:// or https:// URL, or a V4L2 camera's index.
            start: For a file, the time in seconds before which frames are left out.
            timeout: The longest wait for a server, in seconds.
            on_error: "raise" stops at a file's first damaged frame. "skip" leaves out such frames
                and counts them, as a live source always does.
            matrix: "bt601", "bt709" or "bt2020", in place of the video's own tag.
            range: "limited" or "full", in place of the video's own tag.
            reconnect_for: The seconds after its last frame for which a live source that fails is
                opened again. It may be 0, or `math.inf` to try for ever.

        Returns:
            The open video. Use it in a `with` statement, or call its `close` method.

        Raises:
            ArgumentError: An argument is wrong, or `start` is past the last frame.
            FileError: The file cannot be read.
            ImageError: The frames are past the limit on pixels.
            UnavailableError: PyAV is not installed.
            VideoError: It is not a video, or the server or the camera cannot be opened. Taking a
                frame raises this too, at damage in a file or when a live source stays dead.

        >>> with device.video("street.mp4") as video:
        ...     next(video)
        <Frame 0 at 0.000 s, 160x128 nv12 on cpu>
        """
        request = checked_request(source, start, timeout, on_error, matrix, range, reconnect_for)
        return Video(self._runtime, request)

    def video_writer(
        self, path: StrPath, *, fps: float, codec: str = "h264", bit_rate: int | None = None
    ) -> VideoWriter:
        """Start a video file, to write images into. The first one decides its size.

        The chip encodes it if it can. Otherwise the CPU does, which is counted in `stats`. It needs
        the extra `anychip[video]`.

        Args:
            path: A name that ends in .mp4, .m4v, .mov, .mkv, .webm, .ts or .avi, which decides the
                container. An older video of that name is replaced when this one is finished.
            fps: The frames in a second. For frames that come with times, it is their usual rate.
            codec: "h264", "hevc" or "vp9".
            bit_rate: The bits in a second to aim for. By default the CPU keeps an even quality,
                and a chip takes a tenth of a bit for each pixel.

        Returns:
            The writer. Use it in a `with` statement, or call its `close` method.

        Raises:
            ArgumentError: An argument is wrong, or the container does not hold that codec.
            FileError: The file cannot be written, or would replace one that is read-only, is not
                a video, or is being read.
            UnavailableError: PyAV is not installed.

        >>> with device.video_writer("gray.mp4", fps=30) as writer:
        ...     for level in range(0, 256, 4):
        ...         writer.write(numpy.full((48, 64), level, "uint8"))
        >>> device.video("gray.mp4").frame_count
        64
        """
        with self._runtime.lifetime:
            return VideoWriter(self._runtime, self.decode, path, fps, codec, bit_rate)

    def preprocess(
        self, sources: ImageSource | Iterable[ImageSource], recipe: RecipeSource
    ) -> Batch:
        """Decode, resize and normalise images into one batch for a model.

        Args:
            sources: One image or several. Each is a path, a file's bytes, a binary file, an
                `Image`, a Pillow image, or an RGB or gray uint8 array. Pass BGR and NV12 pixels
                through `Device.image` first. An array with four axes is a batch of images.
            recipe: A `Preprocess`, a dict of its arguments, or the path of a recipe file.

        Returns:
            The batch, in this device's memory. No images give an empty one.

        Raises:
            ArgumentError: One of the sources is not an image.
            FileError: A file cannot be read.
            ImageError: An image is damaged, too large, or in a format that is not supported.
            RecipeError: The recipe is wrong.

        >>> device.preprocess(["cat.jpg", "street.jpg"], anychip.Preprocess(224, 224))
        <Batch float32[2, 3, 224, 224] on cpu>
        """
        runtime = self._runtime
        with runtime.lifetime:
            recipe = as_recipe(recipe)
            stack = stacks.find(runtime, sources)
            if stack and (batch := stacks.preprocess(runtime, stack, sources, recipe)):
                return batch
            images = tuple(as_any_list(sources))
            image_jobs = [make_job(runtime, recipe, source) for source in images]
            tensor = runtime.preprocess([image.job for image in image_jobs], recipe)
            geometries = [image.geometry for image in image_jobs]
            return Batch(runtime, tensor, recipe, len(images), images, geometries.copy)

    def load(self, bundle: ModelSource, **compile_arguments: Any) -> Model:
        """Load a model on this device, and compile it first if it is not compiled yet.

        A chip that torch drives, such as a GPU, runs a torch module as it is, with no export.

        Args:
            bundle: A `Bundle` or its path, or any model that `anychip.compile` takes.
            **compile_arguments: Arguments for `anychip.compile` other than `backend`, such as
                `preprocess`, `task` and `example`. With any of them but `task`, a bundle is
                compiled again. Here `task` may also be, or hold, a decoder of your own.

        Returns:
            The model, ready to be called.

        Raises:
            ArgumentError: An option is unknown or has a wrong value.
            BundleError: The bundle is damaged, too new, or compiled for another target.
            FileError: The file cannot be read.
            ModelError: The model cannot be exported, compiled or loaded.
            RecipeError: The recipe is wrong, or does not fit the model.

        >>> model = device.load("resnet18.onnx", preprocess=anychip.Preprocess(224, 224))
        >>> model("cat.jpg")
        <Outputs logits: float32[1, 1000]>
        """
        runtime = self._runtime
        with runtime.lifetime:
            if "backend" in compile_arguments:
                raise ArgumentError("load compiles for its own device. Leave `backend` out.")
            arguments = {key: val for key, val in compile_arguments.items() if val is not None}
            if self.capabilities.torch_modules and framework_of(bundle) == "torch":
                return Model(self._load_module(bundle, **arguments))
            return Model(Runner.of_bundle(runtime, self._bundle_for(bundle, **arguments)))

    def _bundle_for(
        self, model: ModelSource, task: TaskSource | None = None, **arguments: Any
    ) -> Bundle:
        bundle = None if arguments else compiler.as_bundle(model)
        if task is None:
            return bundle or compiler.compile(model, backend=self.spec, **arguments)
        task = as_task(task)
        if callable(task.format):  # It is never stored, so it comes after compiling.
            bundle = bundle or compiler.compile(model, backend=self.spec, **arguments)
        elif not bundle or not compiler.can_add_task(bundle, task):
            return compiler.compile(bundle or model, backend=self.spec, task=task, **arguments)
        return compiler.add_task(bundle, task)

    def _load_module(
        self,
        module: Any,
        preprocess: RecipeSource | None = None,
        task: TaskSource | None = None,
        example: Any = None,
        **options: Any,
    ) -> Runner:
        from anychip.export.live import LiveModule
        from anychip.export.module_rows import rows_of_module

        recipe = None if preprocess is None else as_recipe(preprocess)
        example = export.example_for(module, example, recipe)
        place = functools.partial(LiveModule, module, example)
        for unneeded in ("cache", "source"):  # There is no bundle.
            options.pop(unneeded, None)
        loaded, signature = self._runtime.driver.load_module(place, options)
        find_rows = functools.partial(rows_of_module, module, example, recipe)
        if task is not None:
            subject = Subject(type(module).__name__, signature)
            task, recipe = settle_task(as_task(task), recipe, subject)
        return Runner(self._runtime, loaded, signature, recipe, task=task, find_rows=find_rows)


def runtime_of(device: Device) -> Runtime:
    """For the remote server, which takes a driver's calls and not a user's."""
    return device._runtime


def open_cpu(threads: int | None = None) -> Device:
    """Open this machine's own CPU, whatever ANYCHIP_BACKEND says."""
    options = {} if threads is None else {"threads": str(threads)}
    return Device(DeviceSpec(CPU_BACKEND, options=options))
