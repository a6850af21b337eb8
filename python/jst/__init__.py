"""From an ONNX model to an exact int64 model, a circuit and a zero-knowledge proof.

The public API is what `__init__.pyi` lists. Each name loads on first use, so importing is quick.
"""

import lazy_loader

__version__ = "0.3.0.dev0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
