"""Reading the attributes of the core operators."""

import logging
import math
from dataclasses import replace
from fractions import Fraction

from jst_ops.window import Window


def integers(text: str) -> tuple[int, ...]:
    """The list in a comma string such as "1,1"."""
    return tuple(int(item) for item in text.split(",")) if text.strip() else ()


def read_window(kernel: tuple[int, ...], strides: str, pads: str, dilations: str) -> Window:
    """The window that the attributes describe. An empty list has its ONNX default."""
    plain = Window.plain(*kernel)
    return Window(
        kernel,
        integers(strides) or plain.strides,
        integers(pads) or plain.pads,
        integers(dilations) or plain.dilations,
    )


def auto_padded(window: Window, auto_pad: str, spatial: tuple[int, ...]) -> Window:
    """The window with the padding that `auto_pad` asks for."""
    if auto_pad in ("", "NOTSET"):
        return window
    if auto_pad == "VALID":
        return replace(window, pads=(0,) * len(window.pads))
    if auto_pad not in ("SAME_UPPER", "SAME_LOWER"):
        raise ValueError(f"auto_pad {auto_pad!r} is unknown")
    axes = zip(spatial, window.strides, window.spans, strict=True)
    totals = [max(0, (size - 1) // stride * stride + span - size) for size, stride, span in axes]
    return replace(window, pads=split_pads(totals, auto_pad))


def split_pads(totals: list[int], auto_pad: str) -> tuple[int, ...]:
    """Each axis's padding halved. SAME_UPPER puts an odd one at the end, SAME_LOWER in front."""
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (*less, *more) if auto_pad == "SAME_UPPER" else (*more, *less)


def read_factor(name: str, value: float) -> Fraction:
    """`alpha` or `beta`, of which onnxruntime-extensions hands over six significant digits."""
    digits = f"{value:.6g}"
    power = math.copysign(2.0 ** round(math.log2(abs(value))), value) if value else 0.0
    if f"{power:.6g}" == digits:
        return Fraction(power)
    if Fraction(digits) != value or abs(value) >= 1e6:
        logging.getLogger(__name__).warning(
            "Int64Gemm takes %s as %s. Fold it into the weights to keep all its digits.",
            name,
            digits,
        )
    return Fraction(digits)
