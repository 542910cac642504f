"""How much of a CUDA device's memory there is to work with."""

import torch


def free_bytes(device: torch.device) -> int:
    """The device's free memory, with what torch has cached for reuse."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def limit_to_card(device: torch.device, most: int, bytes_each: int = 1024) -> int:
    """`most`, but on CUDA no more than one for every `bytes_each` of the card's whole memory.

    The default suits logits, which then take about 2% of it with their intermediate results.
    """
    if device.type != "cuda":
        return most
    return min(most, torch.cuda.mem_get_info(device)[1] // bytes_each)
