"""Emulates CUDA graphs on CPU tensors: a replay repeats recorded calls, and runs no Python code."""

from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from agents.ippo import distribution, model
from agents.training.devices import GraphedFunction
from station_gym.simulator import StationSimulator


class CallRecorder(TorchDispatchMode):
    """Records torch operations and kernel launches, with the tensors that they read and write."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation is not torch.ops.aten._local_scalar_dense.default, "a graph cannot read"
        call = partial(operation, *args, **(kwargs or {}))
        outputs = call()
        if not operation.is_view and operation.namespace == "aten":
            self.calls.append(partial(_repeat_operation, call, outputs))
        return outputs


@torch.no_grad()
def _repeat_operation(call, recorded_outputs):
    for recorded, output in zip(tree_leaves(recorded_outputs), tree_leaves(call()), strict=True):
        if recorded is not output:
            recorded.copy_(output)


def emulate_cuda_graphs(monkeypatch):
    """Make each GraphedFunction warm up, then record, and then replay. Return the recorders."""
    recorders = {}
    active_recorders = []

    def call_graphed_function(graphed):
        if graphed not in recorders:
            recorders[graphed] = None
            return graphed.function()
        if recorders[graphed] is None:
            with CallRecorder() as recorder:
                active_recorders.append(recorder)
                graphed.result = graphed.function()
            recorders[graphed] = active_recorders.pop()
        else:
            for call in recorders[graphed].calls:
                call()
        return graphed.result

    def record_launches(launch):
        def launch_and_record(*args):
            launch(*args)
            for recorder in active_recorders:
                recorder.calls.append(partial(launch, *args))

        return launch_and_record

    launch_on_tensors = record_launches(distribution.launch_on_tensors)
    monkeypatch.setattr(distribution, "launch_on_tensors", launch_on_tensors)
    monkeypatch.setattr(model, "launch_on_tensors", launch_on_tensors)
    monkeypatch.setattr(
        StationSimulator, "launch_step", record_launches(StationSimulator.launch_step)
    )
    monkeypatch.setattr(GraphedFunction, "__call__", call_graphed_function)
    return recorders
