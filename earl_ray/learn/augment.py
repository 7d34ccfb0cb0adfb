"""Distorting and mixing whole batches of inputs on the device. All draws are made on the host."""

import numpy as np
import torch
import torch.nn.functional as F

Random = np.random.Generator


def distort(inputs: torch.Tensor, flips: bool, random: Random) -> torch.Tensor:
    """Images are cropped, flipped and recoloured. Anything else loses a fifth of its values and gets noise."""

    def on_device(values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values).to(inputs.device, inputs.dtype)

    if inputs.dim() != 4:
        kept, noise = random.random(inputs.shape, np.float32) > 0.2, random.standard_normal(inputs.shape, np.float32)
        return inputs * on_device(kept) + on_device(noise) * (0.1 if inputs.dim() == 2 else 0.01)
    count = len(inputs)
    # Each crop has from half of the area to all of it, and an aspect from 3:4 to 4:3.
    aspect = np.exp(random.uniform(-1, 1, (count, 1)) * np.log(4 / 3) * np.array([0.5, -0.5]))
    sides = np.minimum(1, np.sqrt(random.uniform(0.5, 1, (count, 1))) * aspect)
    crop = np.zeros((count, 2, 3))
    crop[:, [0, 1], [0, 1]], crop[:, :, 2] = sides, random.uniform(-1, 1, (count, 2)) * (1 - sides)
    crop[:, 0, 0] *= random.choice([-1, 1] if flips else [1], count)
    grid = F.affine_grid(on_device(crop), list(inputs.shape), align_corners=False)
    images = F.grid_sample(inputs, grid, padding_mode="border", align_corners=False)

    jitter = random.uniform(-0.4, 0.4, (3, count)) * (random.random(count) < 0.8)
    jitter[2, random.random(count) < 0.2] = -1
    brightness, contrast, saturation = on_device(jitter)[:, :, None, None, None]
    images = images + saturation * (images - images.mean(1, keepdim=True))
    centred = images - images.mean((1, 2, 3), keepdim=True)
    return images + contrast * centred + brightness * centred.square().mean((1, 2, 3), keepdim=True).sqrt()


def cutmix(images: torch.Tensor, targets: torch.Tensor, random: Random) -> tuple[torch.Tensor, torch.Tensor]:
    """Each image gets one box from another, and that share of the other's target."""
    others, side = torch.from_numpy(random.permutation(len(images))).to(images.device), images.shape[2]
    reach = int(side * np.sqrt(random.random())) // 2
    rows, columns = (slice(max(0, centre - reach), centre + reach) for centre in random.integers(side, size=2))
    mixed, box = images.clone(), images[others][:, :, rows, columns]
    mixed[:, :, rows, columns] = box
    return mixed, targets.lerp(targets[others], box[0, 0].numel() / side**2)


def mixup(
    inputs: torch.Tensor, targets: torch.Tensor, alpha: float, random: Random
) -> tuple[torch.Tensor, torch.Tensor]:
    """As in MixMatch, each stays nearer to itself than to the other."""
    others, share = torch.from_numpy(random.permutation(len(inputs))).to(inputs.device), random.beta(alpha, alpha)
    share = float(min(share, 1 - share))
    return inputs.lerp(inputs[others], share), targets.lerp(targets[others], share)
