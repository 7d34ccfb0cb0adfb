"""Images that stay on the device as bytes, and become a batch of inputs on demand."""

import warnings

import numpy as np
import torch
import torch.nn.functional as F

from earl_ray.spec.catalog import DatasetFacts

# Of a GPU's free memory. Larger data stays on the host and is streamed.
RESIDENT_SHARE = 0.25


def upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Send a small array to the device without waiting for it."""
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.to(device, non_blocking=True)


class Images:
    def __init__(self, pixels: np.ndarray, facts: DatasetFacts, device: torch.device) -> None:
        self._on_host, self._device = pixels, device
        self._resident: torch.Tensor | None = None
        if device.type == "cuda" and pixels.nbytes > RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]:
            self._copies = torch.cuda.Stream(device)
        elif device.type != "cpu":
            with warnings.catch_warnings():
                # The pixels are a read-only map that trials share, and nothing here writes to them.
                warnings.filterwarnings("ignore", "The given NumPy array is not writable")
                self._resident = torch.from_numpy(pixels).to(device)
        height, width, _ = facts.shape
        self._padding = height // 8
        self._flips = facts.flips
        self._rows = torch.arange(height, device=device)
        self._columns = torch.arange(width, device=device)
        mean, std = np.array(facts.mean), np.array(facts.std)
        self._scale = torch.tensor(1 / std, dtype=torch.float32, device=device)
        self._shift = torch.tensor(-mean / std, dtype=torch.float32, device=device) if mean.any() else None

    def draw_views(self, count: int, random: np.random.Generator) -> np.ndarray:
        """For each sample: the crop's top, the crop's left, and whether to flip."""
        offsets = 2 * self._padding + 1
        return random.integers([offsets, offsets, 2 if self._flips else 1], size=(count, 3))

    def fetch(self, ids: np.ndarray) -> torch.Tensor:
        """These samples' bytes, on the device."""
        if self._resident is not None:
            return self._resident.index_select(0, upload(ids, self._device))
        pixels = torch.from_numpy(self._on_host.take(ids, 0))
        if self._device.type == "cpu":
            return pixels
        # The host runs ahead of the GPU, so on a stream of its own this copy overlaps the steps before.
        with torch.cuda.stream(self._copies):
            pixels = pixels.pin_memory().to(self._device, non_blocking=True)
        computing = torch.cuda.current_stream(self._device)
        computing.wait_stream(self._copies)
        pixels.record_stream(computing)
        return pixels

    def prepare(self, pixels: torch.Tensor, views: torch.Tensor | None = None) -> torch.Tensor:
        """Normalised inputs, channels-last in memory."""
        if views is not None:
            pixels = self._crop_and_flip(pixels, views)
        inputs = pixels.float().mul_(self._scale)
        if self._shift is not None:
            inputs.add_(self._shift)
        return inputs.permute(0, 3, 1, 2)

    def _crop_and_flip(self, pixels: torch.Tensor, views: torch.Tensor) -> torch.Tensor:
        top, left, flip = views[:, :, None].unbind(1)
        rows = top + self._rows
        columns = left + torch.where(flip == 1, self._columns.flip(0), self._columns)
        samples = torch.arange(len(pixels), device=pixels.device)
        padded = F.pad(pixels, (0, 0, *[self._padding] * 4))
        return padded[samples[:, None, None], rows[:, :, None], columns[:, None, :]]
