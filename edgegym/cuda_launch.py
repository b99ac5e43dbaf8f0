"""Launches a bound CUDA kernel without processing its arguments again. It requires torch."""

from collections.abc import Callable

import torch

from edgegym.gc_utils import disable_gc


class PreparedLaunch:
    """Runs a kernel on torch's current stream, as a one-node CUDA graph from the second call on.

    numba-cuda-mlir infers the type of every array in a tuple at each launch, in Python. A graph
    stores the arguments once. While the stream is captured into another graph, the kernel is
    launched directly, and becomes a node of that graph.

    Args:
        launch_on_stream: Launches the kernel, always with the same arguments, on a stream handle.
        device: The CUDA device of the arguments.
    """

    def __init__(self, launch_on_stream: Callable[[int], object], device: torch.device) -> None:
        self.launch_on_stream = launch_on_stream
        self.device = device
        self.is_loaded = False  # The first launch compiles the kernel, and loads it.
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        with torch.cuda.device(self.device):
            if not self.is_loaded or torch.cuda.is_current_stream_capturing():
                self.launch_on_stream(torch.cuda.current_stream().cuda_stream)
                self.is_loaded = True
                return
            if self.graph is None:
                self.graph = self._capture_graph()
            self.graph.replay()

    @disable_gc  # The destructor of another graph would invalidate the capture.
    def _capture_graph(self) -> torch.cuda.CUDAGraph:
        """Unlike torch.cuda.graph, this neither waits for the device nor empties torch's cache."""
        current_stream = torch.cuda.current_stream()
        capture_stream = torch.cuda.Stream()  # The default stream cannot be captured.
        # capture_begin writes the random generator's tensors, which other graphs read. They must
        # not be inference tensors, which a replay outside inference mode could not update.
        capture_stream.wait_stream(current_stream)
        with torch.cuda.stream(capture_stream), torch.inference_mode(False):
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin(capture_error_mode="relaxed")
            try:
                self.launch_on_stream(capture_stream.cuda_stream)
            finally:
                graph.capture_end()
        current_stream.wait_stream(capture_stream)
        return graph
