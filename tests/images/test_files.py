"""Image files as people save them give the pixels that Pillow and transformers give."""

import io
import resource
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.images import scenes
from tests.models.vision import drawn, png, saved
from tests.probe import ask

BASE = drawn(301, 227)
ORIENTATION = 0x112


@pytest.fixture
def prepare(tmp_path):
    """The pixels, or the error."""

    def run(file, most_tokens=2048):
        (tmp_path / "in").write_bytes(file)
        [answer] = ask("image", [], [f"{most_tokens} {tmp_path}/in {tmp_path}/out"])
        if answer.startswith("!"):
            return answer
        rows, cols = map(int, answer.split())
        return np.fromfile(tmp_path / "out", np.uint8).reshape(32 * rows, 32 * cols, 3)

    return run


@pytest.mark.parametrize("index", range(len(scenes.SIZES)))
def test_sizes_and_pixels_are_those_of_transformers(prepare, index):
    width, height, most_tokens = scenes.SIZES[index]
    pixels = prepare(saved(scenes.picture((width, height)), compress_level=1), most_tokens)
    found = [pixels.shape[0] // 32, pixels.shape[1] // 32, zlib.crc32(pixels.tobytes())]
    assert found == list(scenes.recorded("sizes")[index])


@pytest.mark.parametrize("size", [(1, 200), (200, 1), (100, 90), (999, 30)])
@pytest.mark.parametrize("most_tokens", [1, 2, 7, 63])
def test_a_small_budget_is_never_passed(prepare, size, most_tokens):
    assert 1 <= prepare(saved(drawn(*size)), most_tokens).size / 3 / 32 / 32 <= most_tokens


def turned(kind, orientation, endian="<"):
    exif = Image.Exif()
    exif.endian, exif[ORIENTATION] = endian, orientation
    return saved(BASE, kind, exif=exif)


def see_through(mode="RGBA"):
    image = BASE.convert(mode)
    image.putalpha(drawn(*BASE.size, seed=1).getchannel(0))
    return image


def interlaced():
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    lines = [np.asarray(BASE)[y::down, x::right] for y, x, down, right in [*passes, (1, 0, 2, 1)]]
    rows = b"".join(b"\0" + row.tobytes() for part in lines for row in part)
    return png(*BASE.size, rows, interlaced=1)


def deep():
    rows = (np.asarray(BASE).astype(np.uint16) * 257).astype(">u2")
    return png(*BASE.size, b"".join(b"\0" + row.tobytes() for row in rows), depth=16)


FILES = {
    "jpeg": lambda: saved(BASE, "JPEG"),
    "jpeg-444": lambda: saved(BASE, "JPEG", subsampling=0, quality=95),
    "jpeg-progressive": lambda: saved(BASE, "JPEG", progressive=True),
    "jpeg-grey": lambda: saved(BASE.convert("L"), "JPEG"),
    "jpeg-cmyk": lambda: saved(BASE.convert("CMYK"), "JPEG"),
    "jpeg-with-a-second": lambda: saved(BASE, "MPO", save_all=True, append_images=[drawn(9, 9)]),
    "jpeg-trailing-bytes": lambda: saved(BASE, "JPEG") + bytes(100),
    "jpeg-big-endian-exif": lambda: turned("JPEG", 6, ">"),
    "jpeg-absurd-exif": lambda: turned("JPEG", 77),
    **{f"jpeg-exif-{n}": lambda n=n: turned("JPEG", n) for n in range(1, 9)},
    "png-grey": lambda: saved(BASE.convert("L")),
    "png-one-bit": lambda: saved(BASE.convert("1")),
    "png-palette": lambda: saved(BASE.quantize(13), bits=4),
    "png-palette-with-a-hole": lambda: saved(BASE.quantize(13), transparency=2),
    "png-alpha": lambda: saved(see_through()),
    "png-grey-alpha": lambda: saved(see_through("LA")),
    "png-interlaced": interlaced,
    "png-16-bit": deep,
    "png-exif": lambda: turned("PNG", 8),
    "png-animated": lambda: saved(BASE, save_all=True, append_images=[drawn(*BASE.size, 2)]),
    "webp": lambda: saved(BASE, "WEBP"),
    "webp-lossless": lambda: saved(BASE, "WEBP", lossless=True),
    "webp-alpha": lambda: saved(see_through(), "WEBP"),
    "webp-exif": lambda: turned("WEBP", 6),
    "webp-animated": lambda: saved(
        BASE, "WEBP", save_all=True, append_images=[drawn(*BASE.size, 2)]
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_shows_what_pillow_shows(prepare, name):
    file = FILES[name]()
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    shown = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
    size = [32 * round(side / 32) for side in upright.size]
    if size[0] * size[1] < 65536:
        size = [32 * -int(-side * (65536 / 301 / 227) ** 0.5 // 32) for side in upright.size]
    expected = np.asarray(shown.convert("RGB").resize(size, Image.Resampling.BICUBIC))
    np.testing.assert_array_equal(prepare(file), expected)


def with_size(file, at, packed):
    return file[:at] + packed + file[at + len(packed) :]


JPEG, WEBP = saved(BASE, "JPEG"), saved(BASE, "WEBP")


def seconds_in_children():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


@pytest.mark.parametrize(
    "block", [b"", b"MM\0*\0\0\0\x08\xff\xff"], ids=["empty", "overstated-table"]
)
def test_many_exif_segments_take_little_time(prepare, block):
    file = turned("JPEG", 6)
    segments = (b"\xff\xe1" + struct.pack(">H", 2 + len(block)) + block) * 100_000
    start = seconds_in_children()
    pixels = prepare(file[:2] + segments + file[2:])
    assert seconds_in_children() - start < 3
    np.testing.assert_array_equal(pixels, prepare(file))


REFUSED = {
    "empty": (b"", "no known format"),
    "text": (b"hello", "no known format"),
    "gif": (saved(BASE, "GIF"), "the image is in GIF"),
    "bmp": (saved(BASE, "BMP"), "the image is in BMP"),
    "svg": (b'<svg xmlns="http://www.w3.org/2000/svg"/>', "the image is in SVG"),
    "png-cut": (saved(BASE)[:-500], "a damaged PNG image"),
    "png-header-only": (saved(BASE)[:20], "a damaged PNG image"),
    "png-too-few-rows": (png(100, 100, bytes(301 * 50)), "a damaged PNG image"),
    "png-flipped-bit": (with_size(saved(BASE), 700, b"\xff\0\xff"), "a damaged PNG image"),
    "jpeg-cut": (JPEG[: len(JPEG) // 2], "a damaged JPEG image"),
    "jpeg-header-only": (JPEG[:100], "a damaged JPEG image"),
    "jpeg-cut-in-exif": (turned("JPEG", 6)[:30], "a damaged JPEG image"),
    "webp-cut": (WEBP[: len(WEBP) // 2], "a damaged WebP image"),
    "png-huge": (png(100_000, 100_000, b""), "100000 x 100000 pixels"),
    "png-just-too-large": (png(8192, 8193, b""), "at most 67108864"),
    "jpeg-huge": (with_size(JPEG, JPEG.index(b"\xff\xc0") + 5, b"\xf0\0\xf0\0"), "61440 x 61440"),
    "webp-huge": (with_size(WEBP, 26, b"\xff\x3f\xff\x3f"), "16383 x 16383"),
    "too-thin": (saved(drawn(201, 1)), "at most 200 times the other"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_refused_with_its_cause(prepare, name):
    file, cause = REFUSED[name]
    answer = prepare(file)
    assert isinstance(answer, str)
    assert cause in answer
