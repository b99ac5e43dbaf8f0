"""Data parallelism over the processes that torchrun starts."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
import torch.distributed as dist


def get_rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def is_main_process() -> bool:
    """Return False in torchrun's other processes, also after their training has ended."""
    return os.environ.get("RANK", "0") == "0"


def get_rank_shard(name: str, total: int) -> range:
    """Return this process's indices in a batch of total items, which the option `name` sets."""
    size, remainder = divmod(total, get_world_size())
    if remainder:
        raise ValueError(
            f"{name} is {total}, which is not divisible by {get_world_size()} processes"
        )
    return range(get_rank() * size, (get_rank() + 1) * size)


def select_backend(device_name: str, device: torch.device) -> str:
    """Return NCCL only if each process has a GPU of its own, which NCCL requires."""
    process_count = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    gpu_count = 1 if ":" in device_name else torch.cuda.device_count()
    has_own_gpu = device.type == "cuda" and process_count <= gpu_count
    return "cpu:gloo,cuda:nccl" if has_own_gpu else "gloo"


@contextmanager
def join_process_group(device_name: str, device: torch.device) -> Iterator[None]:
    """Make device current, and join torchrun's process group if there is one."""
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
            dist.init_process_group(select_backend(device_name, device))
            stack.callback(dist.destroy_process_group)
        yield


def wait_for_processes() -> None:
    if dist.is_initialized():
        dist.barrier()


def all_reduce_mean(tensors: Iterable[torch.Tensor]) -> None:
    """Replace each tensor by its mean over the processes, in one exchange."""
    world_size = get_world_size()
    if world_size == 1:
        return
    tensors = list(tensors)
    if not tensors:
        return
    flat = torch.cat([tensor.reshape(-1) for tensor in tensors]) / world_size
    dist.all_reduce(flat)
    means = flat.split([tensor.numel() for tensor in tensors])
    for tensor, mean in zip(tensors, means, strict=True):
        tensor.copy_(mean.view_as(tensor))


def all_gather(tensor: torch.Tensor) -> torch.Tensor:
    """Return every process's tensor, concatenated along the first axis."""
    if get_world_size() == 1:
        return tensor
    parts = [torch.empty_like(tensor) for _ in range(get_world_size())]
    dist.all_gather(parts, tensor.contiguous())
    return torch.cat(parts)


def average_gradients(model: torch.nn.Module) -> list[torch.Tensor]:
    """Average the trainable parameters' gradients over the processes, and return them."""
    gradients = []
    for parameter in model.parameters():
        if parameter.requires_grad:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            gradients.append(parameter.grad)
    all_reduce_mean(gradients)
    return gradients
