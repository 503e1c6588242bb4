"""Where the large products of a training step are taken in bfloat16."""

from functools import cache

import torch
from torch import Tensor

# Below this many multiply-adds, converting costs as much as it saves.
_MIN_PRODUCT = 2**23


def suits_bfloat16(like: Tensor, multiply_adds: float) -> bool:
    """A processor with its own instructions for it is several times as fast."""
    is_large = multiply_adds >= _MIN_PRODUCT and like.dtype == torch.float32
    return is_large and like.is_cpu and bool(torch.backends.mkldnn.enabled) and _has_instructions()


@cache
def _has_instructions() -> bool:
    # Older versions do not tell.
    capabilities: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return torch.backends.mkldnn.is_available() and bool(capabilities.get("avx512_bf16"))
