"""Distorting and mixing whole batches of inputs on the device. All draws are made on the host."""

import numpy as np
import torch
import torch.nn.functional as F

Random = np.random.Generator

# For inputs that are no images: the share of values set to 0, and the deviation of the noise that is added.
_DROPPED_SHARE = 0.2
_VECTOR_NOISE = 0.1  # Vectors are standardised.
_SKELETON_NOISE = 0.01  # Joints are in metres.
# For images, after SimCLR. Its crops go down to 8% of the area, which leaves too little of a small image.
_LEAST_CROP_AREA = 0.5
_WIDEST_ASPECT = 4 / 3
_JITTER = 0.4
_JITTERED_SHARE = 0.8
_GREY_SHARE = 0.2


def distort(inputs: torch.Tensor, flips: bool, random: Random) -> torch.Tensor:
    """Images are cropped, flipped and recoloured. Anything else loses a fifth of its values and gets noise."""
    if inputs.dim() == 4:
        return _recolour(_crop(inputs, flips, random), random)
    is_kept = random.random(inputs.shape, np.float32) > _DROPPED_SHARE
    noise = random.standard_normal(inputs.shape, np.float32)
    deviation = _VECTOR_NOISE if inputs.dim() == 2 else _SKELETON_NOISE
    return inputs * _like(inputs, is_kept) + _like(inputs, noise) * deviation


def cutmix(images: torch.Tensor, targets: torch.Tensor, random: Random) -> tuple[torch.Tensor, torch.Tensor]:
    """Each image gets one box from another, and that share of the other's target."""
    others = torch.from_numpy(random.permutation(len(images))).to(images.device)
    side = images.shape[2]
    reach = int(side * np.sqrt(random.random())) // 2
    rows, columns = (slice(max(0, centre - reach), centre + reach) for centre in random.integers(side, size=2))
    box = images[others][:, :, rows, columns]
    mixed = images.clone()
    mixed[:, :, rows, columns] = box
    return mixed, targets.lerp(targets[others], box[0, 0].numel() / side**2)


def mixup(
    inputs: torch.Tensor, targets: torch.Tensor, alpha: float, random: Random
) -> tuple[torch.Tensor, torch.Tensor]:
    """Blend each sample with another. As in MixMatch, it stays nearer to itself than to the other."""
    others = torch.from_numpy(random.permutation(len(inputs))).to(inputs.device)
    drawn = random.beta(alpha, alpha)
    of_other = float(min(drawn, 1 - drawn))
    return inputs.lerp(inputs[others], of_other), targets.lerp(targets[others], of_other)


def _crop(images: torch.Tensor, flips: bool, random: Random) -> torch.Tensor:
    count = len(images)
    stretch = np.exp(random.uniform(-1, 1, (count, 1)) * np.log(_WIDEST_ASPECT) * np.array([0.5, -0.5]))
    sides = np.minimum(1, np.sqrt(random.uniform(_LEAST_CROP_AREA, 1, (count, 1))) * stretch)
    # One affine map for each image: a scale for each axis, and then a shift.
    maps = np.zeros((count, 2, 3))
    maps[:, [0, 1], [0, 1]] = sides
    maps[:, :, 2] = random.uniform(-1, 1, (count, 2)) * (1 - sides)
    maps[:, 0, 0] *= random.choice([-1, 1] if flips else [1], count)
    grid = F.affine_grid(_like(images, maps), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _recolour(images: torch.Tensor, random: Random) -> torch.Tensor:
    count = len(images)
    jitter = random.uniform(-_JITTER, _JITTER, (3, count)) * (random.random(count) < _JITTERED_SHARE)
    # A saturation of -1 takes all colour away.
    jitter[2, random.random(count) < _GREY_SHARE] = -1
    brightness, contrast, saturation = _like(images, jitter)[:, :, None, None, None]
    images = images + saturation * (images - images.mean(1, keepdim=True))
    centred = images - images.mean((1, 2, 3), keepdim=True)
    return images + contrast * centred + brightness * centred.square().mean((1, 2, 3), keepdim=True).sqrt()


def _like(inputs: torch.Tensor, values: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(values).to(inputs.device, inputs.dtype)
