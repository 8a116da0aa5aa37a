import importlib

import attrs
import numpy as np
import pytest
import torch
from PIL import Image

import anychip
from anychip.testing.pictures import encode, photo, tagged
from anychip.testing.tolerances import LOSSY_JPEG
from anychip_sim.cuda import codecs
from anychip_sim.cuda.backend import CudaSimBackend
from tests.helpers import largest_error, noise

JPEG = encode(photo(64, 48), "jpeg")


@pytest.mark.parametrize(
    ("file", "reason"),
    [
        (encode(Image.fromarray(photo(64, 48)).convert("CMYK"), "jpeg"), "only gray and YCbCr"),
        (encode(photo(64, 48), "jpeg", keep_rgb=True), "only gray and YCbCr"),
        (JPEG[:-2] + b"\0\1\2" * 9 + JPEG[-2:], "refused a file"),
        (encode(photo(64, 48), "webp"), "does not decode webp"),
    ],
    ids=["cmyk", "rgb", "flawed", "webp"],
)
def test_a_file_past_nvjpeg_goes_to_the_host(gpu, device, file, reason):
    np.testing.assert_array_equal(gpu.decode(file).numpy(), device.decode(file).numpy())
    (counted,) = gpu.stats.fallback_reasons
    assert reason in counted


def test_damage_is_the_files_fault_and_no_fallback():
    whole = encode(photo(320, 240), "jpeg")
    with anychip.open("cuda-sim,fallback=error") as gpu:
        for file in (whole[:-2], whole[:3000] + whole[-500:]):
            with pytest.raises(anychip.ImageError, match="truncated or damaged"):
                gpu.preprocess([JPEG, file], anychip.Preprocess(8, 8))


def test_the_host_can_be_asked_to_decode(mocker):
    decode = mocker.spy(codecs, "decode_jpeg")
    with anychip.open("cuda-sim,decoder=host") as gpu:
        assert (gpu.decode(JPEG).size, gpu.stats.fallbacks, decode.called) == ((64, 48), 1, False)


def use_codecs(mocker, load):
    libraries = CudaSimBackend.vendor_libraries
    mocker.patch.object(
        CudaSimBackend, "vendor_libraries", lambda b: attrs.evolve(libraries(b), codecs=load)
    )


@pytest.mark.parametrize("first", ["decode", "preprocess", "encode"])
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (ModuleNotFoundError("No module named 'torchcodec'"), "does not import (No module"),
        (OSError("Could not load this library"), "does not import (Could not load"),
        ("0.17.0+cu130", "torchcodec 0.17.0+cu130 is too old"),
        (RuntimeError("torchcodec was not compiled with nvJPEG support"), "has no nvJPEG"),
    ],
    ids=["absent", "for-another-cuda", "old", "for-the-cpu"],
)
def test_without_nvjpeg_the_host_decodes_and_encodes(device, mocker, fault, reason, first):
    if isinstance(fault, str):
        mocker.patch.object(codecs, "__version__", fault)
    elif isinstance(fault, RuntimeError):
        mocker.patch.object(codecs, "decode_jpeg", side_effect=fault)
        mocker.patch.object(codecs.JpegEncoder, "to_tensor", side_effect=fault)
    else:
        use_codecs(mocker, mocker.Mock(side_effect=fault))
    steps = {
        "decode": lambda d: d.decode(JPEG).numpy().tobytes(),
        "preprocess": lambda d: d.preprocess([JPEG], anychip.Preprocess(8, 8)).numpy().tobytes(),
        "encode": lambda d: d.image(photo(64, 48)).encode(),
    }
    with anychip.open("cuda-sim") as gpu:
        for name in (first, *steps):
            assert steps[name](gpu) == steps[name](device)
    assert gpu.stats.fallbacks == 4
    for counted in gpu.stats.fallback_reasons:
        assert reason in counted
        assert "pip install 'torchcodec>=1'" in counted


def turned_files():
    """Each is to be turned once, though torchcodec would turn some of them and not others."""
    files = [encode(photo(48, 48), "jpeg", exif=tagged(turn)) for turn in range(1, 9)]
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    files.append(encode(photo(48, 32), "jpeg", xmp=xmp))
    files.append(files[5].replace(b"\xff\xe1", b"\xff\xff\xe1", 1))  # a fill byte
    return files


@pytest.fixture(params=["simulated", "real"])
def torchcodec(request):
    """On CPU tensors the real one decodes with libjpeg, behind the same Python."""
    if request.param == "simulated":
        return codecs
    try:
        return importlib.import_module("torchcodec")
    except (ImportError, OSError) as error:
        pytest.skip(f"torchcodec's wheel for Linux needs a CUDA build of torch: {error}")


def test_the_driver_decodes_and_encodes_through_torchcodec(device, mocker, torchcodec):
    use_codecs(mocker, lambda: torchcodec)
    files = [*turned_files(), encode(photo(33, 17)[..., 0], "jpeg", progressive=True)]
    recipe = anychip.Preprocess(48, 48, dtype="uint8")
    with anychip.open("cuda-sim,fallback=error") as gpu:
        for file in files:
            np.testing.assert_array_equal(gpu.decode(file).numpy(), device.decode(file).numpy())
        batches = [each.preprocess(files, recipe).numpy() for each in (gpu, device)]
        assert largest_error(*batches) <= 1
        written = gpu.image(photo(64, 48)).encode("jpeg", quality=95)
        LOSSY_JPEG.check(device.decode(written).numpy(), photo(64, 48))


def test_torchcodec_turns_by_exif_and_refuses_as_the_driver_expects(device, torchcodec):
    def decode(*files):
        data = [torch.tensor(list(file), dtype=torch.uint8) for file in files]
        return torchcodec.decoders.decode_jpeg(data, device=torch.device("cpu"))

    files = turned_files()
    for planes, file in zip(decode(*files[:8]), files[:8], strict=True):
        np.testing.assert_array_equal(planes.permute(1, 2, 0), device.decode(file).numpy())
    assert decode(files[8])[0].shape == (3, 32, 48)  # XMP is not read.
    for bad in (b"", JPEG[:20]):
        with pytest.raises(RuntimeError):
            decode(JPEG, bad)
    with pytest.raises(ValueError, match="between 1 and 100"):
        torchcodec.encoders.JpegEncoder(decode(JPEG)[0]).to_tensor(quality=0)
    with pytest.raises(TypeError, match="positional"):
        torchcodec.decoders.decode_jpeg([], "RGB")


def test_nv12_operations_match_cpu_at_odd_sizes(gpu, device):
    def results(d):
        image = d.image(noise(45, 38), "nv12", size=(37, 29), matrix="bt709")
        patch = d.image(noise(7, 9, 3))
        made = [image.crop(3, 5, 21, 13), image.letterbox(31, 40), image.paste(patch, 5, 3)]
        made += [image.convert("nv12", range="full"), patch.convert("nv12")]
        return [each.numpy("nv12") for each in made]

    for ours, theirs in zip(results(gpu), results(device), strict=True):
        assert largest_error(ours, theirs) <= 1


@pytest.mark.parametrize("shape", [(20, 30), (20, 30, 1), (20, 30, 4)], ids=str)
def test_a_tensor_is_read_as_an_array_would_be(gpu, device, shape):
    recipe, array = anychip.Preprocess(30, 20, dtype="uint8"), noise(*shape)
    expected = device.preprocess(array, recipe).numpy()
    np.testing.assert_array_equal(gpu.preprocess(torch.tensor(array), recipe).numpy(), expected)


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (torch.zeros(3, 20, 30, dtype=torch.uint8), "channels last"),
        (torch.zeros(20, 30, 3), "uint8"),
        (torch.zeros(20, 30, 3, dtype=torch.bfloat16), "no NumPy type"),
        (torch.zeros(0, 30, 3, dtype=torch.uint8), "at least 1"),
    ],
)
def test_a_wrong_tensor_is_explained(gpu, tensor, message):
    with pytest.raises(anychip.Error, match=message):
        gpu.image(tensor)


def test_another_librarys_array_comes_in_by_dlpack_alone(gpu):
    class Foreign:
        __dlpack__, __dlpack_device__ = (
            (pixels := noise(9, 7, 3)).__dlpack__,
            pixels.__dlpack_device__,
        )

    tensor = torch.from_dlpack(gpu.image(Foreign(), copy=False))
    assert tensor.data_ptr() == Foreign.pixels.ctypes.data


@pytest.mark.parametrize("folder", ["exif", "jpeg"])
def test_real_files_decode_as_on_cpu(gpu, device, real_images, folder):
    for path in (real_images / folder).iterdir():
        try:
            expected = device.decode(path).numpy()
        except anychip.ImageError:
            with pytest.raises(anychip.ImageError):
                gpu.decode(path)
        else:
            np.testing.assert_array_equal(gpu.decode(path).numpy(), expected, path.name)
    assert gpu.stats.fallbacks < gpu.stats.operations["decode"] / 3
