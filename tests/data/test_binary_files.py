import json
import struct
import zlib

import numpy as np
import onnx
import pytest
from PIL import Image, TiffImagePlugin
from typer.testing import CliRunner

from jst import Images, quantize_model
from jst.cli import app
from jst.data.samples import read_samples
from jst.errors import DataError
from tests.data.helpers import png_chunk, read, spec
from tests.tools.autocast.helpers import build

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 5, 3), np.uint8)
NCHW = PIXELS.transpose(2, 0, 1)


def save_tensor(path, values, name=""):
    path.parent.mkdir(exist_ok=True)
    onnx.save_tensor(onnx.numpy_helper.from_array(np.float32(values), name), path)


def test_onnx_test_sets_in_the_order_of_their_numbers(tmp_path):
    for number in (10, 2):
        folder = tmp_path / f"test_data_set_{number}"
        save_tensor(folder / "input_0.pb", [number])
        save_tensor(folder / "input_1.pb", [-number])
        save_tensor(folder / "output_0.pb", [0])
    samples = read_samples(tmp_path, [spec(1), spec(1, name="y")])
    assert [(each["x"].item(), each["y"].item()) for each in samples] == [(2, -2), (10, -10)]
    assert read(folder / "input_1.pb", spec(1)).tolist() == [[-2]]


def test_named_tensors_go_to_their_inputs(tmp_path):
    save_tensor(tmp_path / "input_0.pb", [1], "y")
    save_tensor(tmp_path / "input_1.pb", [2], "x")
    assert read(tmp_path, spec(1), spec(1, name="y")).tolist() == [[2]]


@pytest.fixture
def png(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.PNG")
    return tmp_path / "a.PNG"


@pytest.mark.parametrize(
    ("declared", "options", "expected"),
    [
        (spec(1, 3, 4, 5), {}, NCHW / 255),
        (spec(None, 3, None, None), {}, NCHW / 255),
        (spec(4, 5, 3), {}, PIXELS / 255),
        (spec(1, 4, 5, 3, dtype="uint8"), {}, PIXELS),
        (spec(1, 4, 5, 3, dtype="int8"), {"mean": [128]}, PIXELS - 128.0),
        (spec(1, 60), {"layout": "nchw"}, NCHW / 255),
        (
            spec(1, 4, 5, 3),
            {"mean": [0.1, 0.2, 0.3], "std": [0.5]},
            (PIXELS / 255 - [0.1, 0.2, 0.3]) * 2,
        ),
        (
            spec(1, 4, 5, 3),
            {"bgr": True, "pixel_max": 255, "mean": [9, 0, 0]},
            PIXELS[..., ::-1] - [9, 0, 0],
        ),
    ],
)
def test_images(png, declared, options, expected):
    (got,) = read(Images(png, **options) if options else png, declared)
    assert got.ndim == len(declared.shape)
    np.testing.assert_allclose(got.ravel(), expected.ravel(), atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 1, 4, 5), (1, 4, 5, 1), (1, 4, 5), (4, 5), (1, 20)])
@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "16"])
def test_grey_images_in_any_mode(png, shape, mode):
    grey = PIXELS[..., 0]
    image = (
        Image.fromarray(grey * np.uint16(257))
        if mode == "16"
        else Image.fromarray(grey).convert(mode)
    )
    image.save(png)
    np.testing.assert_allclose(read(png, spec(*shape))[0], grey.reshape(shape) / 255, atol=1e-6)


def test_a_photo_is_turned_upright(tmp_path):
    upright = np.repeat(np.uint8([[0, 255]]), 8, axis=1).repeat(8, axis=0)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.jpg", exif=exif, quality=100)
    np.testing.assert_allclose(read(tmp_path, spec(8, 16))[0], upright / 255, atol=0.02)


@pytest.mark.parametrize(
    ("declared", "options", "message"),
    [
        (spec(1, 3, 8, 8), {}, "5 wide and 4 high"),
        (spec(1, 3, 4, 5), {"layout": "nhwc"}, "as nhwc"),
        (spec(1, 60), {}, "--layout"),
        (spec(1, 3, 4, 5), {"mean": [0, 0]}, "3 channel"),
        (spec(1, 3, 4, 5), {"mean": [127.5]}, "--pixel-max"),
        (spec(1, 3, 4, 5), {"std": [0]}, "not positive"),
    ],
)
def test_images_that_do_not_fit(png, declared, options, message):
    with pytest.raises(DataError, match=message):
        read(Images(png, **options), declared)


def test_transparency_and_misplaced_options_are_refused(png):
    Image.new("RGBA", (5, 4)).save(png)
    with pytest.raises(DataError, match="transparent"):
        read(png, spec(1, 3, 4, 5))
    np.save(png.with_suffix(".npy"), NCHW)
    with pytest.raises(DataError, match="not an image"):
        read(Images(png.with_suffix(".npy"), std=[2]), spec(1, 3, 4, 5))


def test_the_commands_take_the_image_options(png):
    model = quantize_model(
        build("(float[1,3,4,5] x) => (float[1,3,4,5] y) { y = Relu(x) }"), png.with_name("m.onnx")
    )
    words = ["run", str(model.path), "-i", str(png), "--mean", "0.5,0,0", "--std", "0.25", "--json"]
    got = json.loads(CliRunner().invoke(app, words).stdout)["rescaled_output"]
    expected = np.maximum(0, (PIXELS / 255 - [0.5, 0, 0]) * 4).transpose(2, 0, 1)
    np.testing.assert_allclose(got, expected.ravel(), atol=1e-4)
    assert CliRunner().invoke(app, [*words, "--std", "half"]).exit_code == 2


DEEP = np.array([[0, 1000], [30000, 65535]], np.uint16)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
@pytest.mark.parametrize(
    ("dtype", "expected"),
    [("uint16", DEEP), ("int32", DEEP), ("uint8", [[0, 4], [117, 255]]), ("f8", DEEP / 65535)],
)
def test_16_bit_grey_keeps_its_depth(tmp_path, name, dtype, expected):
    Image.fromarray(DEEP).save(tmp_path / name)
    np.testing.assert_array_equal(read(tmp_path, spec(2, 2, dtype=dtype))[0], expected)


def test_16_bit_colour_is_not_cut_to_8(tmp_path):
    colours = np.stack([DEEP, DEEP.T, DEEP // 3], axis=2).astype(">u2")
    rows = b"".join(b"\0" + row.tobytes() for row in colours)
    size = png_chunk(b"IHDR", struct.pack(">IIBBBBB", 2, 2, 16, 2, 0, 0, 0))
    chunks = size + png_chunk(b"IDAT", zlib.compress(rows)) + png_chunk(b"IEND", b"")
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    (tmp_path / "a.ppm").write_bytes(b"P6 2 2 65535 " + colours.tobytes())
    for path in tmp_path.iterdir():
        with pytest.raises(DataError, match="kind of pixels"):
            read(path, spec(2, 2, 3, dtype="uint16"))


def save_tiff(path, pixels, **fields):
    """Pillow's TIFF of these pixels, with other values in its one-number fields."""
    tags = {getattr(TiffImagePlugin, name): value for name, value in fields.items()}
    Image.fromarray(pixels).save(path, tiffinfo=dict.fromkeys(tags, 1))
    content = bytearray(path.read_bytes())
    for tag, value in tags.items():
        at = content.index(struct.pack("<HHI", tag, 3, 1))
        struct.pack_into("<H", content, at + 8, value)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize(
    ("pixels", "fields"),
    [
        (DEEP, {"PHOTOMETRIC_INTERPRETATION": 0}),
        (DEEP, {"PLANAR_CONFIGURATION": 2}),
        (DEEP, {"BITSPERSAMPLE": 12}),
        (PIXELS[:2, :2, 0], {"SAMPLEFORMAT": 2}),
        (np.float32(DEEP), {}),
    ],
)
def test_rare_tiffs_are_refused(tmp_path, pixels, fields):
    with pytest.raises(DataError, match="kind of pixels"):
        read(save_tiff(tmp_path / "a.tif", pixels, **fields), spec(2, 2))


def test_an_uncompressed_tiff_is_turned_upright(tmp_path):
    Image.fromarray(PIXELS[..., 0]).save(tmp_path / "a.tif", tiffinfo={0x0112: 6})
    got = read(tmp_path, spec(5, 4, dtype="uint8"))
    np.testing.assert_array_equal(got, [np.rot90(PIXELS[..., 0], -1)])


@pytest.mark.parametrize("unread", ["b.heic", "more/b.TIFF"])
def test_a_folder_gives_every_sample_or_is_refused(tmp_path, unread):
    for suffix in ("png", "webp", "bmp", "gif", "TIFF"):
        Image.fromarray(PIXELS).save(tmp_path / f"a.{suffix}", lossless=True)
    for name in ("notes.txt", "LICENSE", "model.onnx", "Thumbs.db"):
        (tmp_path / name).write_bytes(b"other")
    np.testing.assert_array_equal(read(tmp_path, spec(4, 5, 3, dtype="uint8")), [PIXELS] * 5)
    (tmp_path / "more").mkdir()
    (tmp_path / unread).write_bytes(b"other")
    with pytest.raises(DataError, match="would not be read"):
        read(tmp_path, spec(4, 5, 3, dtype="uint8"))


def test_a_strip_is_not_taken_for_a_square(tmp_path):
    Image.fromarray(PIXELS[:1, :4, 0]).save(tmp_path / "a.png")
    flat = spec(1, 4, dtype="uint8")
    with pytest.raises(DataError, match="square of 2"):
        read(tmp_path, flat)
    assert read(Images(tmp_path, layout="nchw"), flat).tolist() == [PIXELS[:1, :4, 0].tolist()]


def test_the_pages_of_an_image_are_not_dropped(tmp_path):
    page = Image.fromarray(PIXELS)
    page.save(tmp_path / "a.tif", save_all=True, append_images=[page])
    with pytest.raises(DataError, match="several frames"):
        read(tmp_path, spec(4, 5, 3))


def test_a_flat_input_keeps_to_the_size_of_its_first_images(tmp_path):
    Image.new("L", (4, 4)).save(tmp_path / "a.png")
    (learned,) = read_samples(tmp_path, [spec(1, 16)]).specs
    Image.new("L", (8, 2)).save(tmp_path / "b.png")
    for data, declared in ((tmp_path, spec(1, 16)), (tmp_path / "b.png", learned)):
        with pytest.raises(DataError, match=r"b\.png is 8 wide and 2 high"):
            read(data, declared)
