"""EfficientGCN-B0 (Song et al., 2021) for NTU's skeletons, with separable temporal layers.

Maps are by sample, channel, frame and joint. The bodies lie side by side along the joints and never mix.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

# Each joint's neighbour towards joint 1, the middle of the spine.
_PARENTS = (1, 1, 20, 2, 20, 4, 5, 6, 20, 8, 9, 10, 0, 12, 13, 14, 0, 16, 17, 18, 1, 22, 7, 24, 11)
_JOINTS, _HOPS, _WINDOW = len(_PARENTS), 3, 5


def adjacency() -> np.ndarray:
    """For 0, 1 and 2 hops, each joint's weights on those that far away. Over all three they sum to 1."""
    linked = np.eye(_JOINTS)
    linked[range(_JOINTS), _PARENTS] = linked[_PARENTS, range(_JOINTS)] = 1
    within = np.array([np.linalg.matrix_power(linked, hops) > 0 for hops in range(_HOPS)], float)
    return np.diff(within, axis=0, prepend=0) / within[-1].sum(0)


def _convolve_and_norm(inputs: int, outputs: int, window: int = 1, stride: int = 1, groups: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, (window, 1), (stride, 1), (window // 2, 0), groups=groups)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class _Residual(nn.Module):
    def __init__(self, main: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.main, self.shortcut = main, shortcut or nn.Identity()

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return self.main(maps) + self.shortcut(maps)


class _GraphConvolution(nn.Module):
    graph: torch.Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.by_hop = nn.Conv2d(inputs, _HOPS * outputs, 1)
        self.register_buffer("graph", torch.tensor(adjacency(), dtype=torch.get_default_dtype()), persistent=False)
        self.edges = nn.Parameter(torch.ones_like(self.graph))

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        by_hop = self.by_hop(maps).unflatten(3, (-1, _JOINTS)).unflatten(1, (_HOPS, -1))
        return torch.einsum("nkctmv,kvw->nctmw", by_hop, self.graph * self.edges).flatten(3)


class _JointAttention(nn.Module):
    """Weighs each frame and each joint of a body."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.squeeze = nn.Sequential(_convolve_and_norm(channels, channels // 4), nn.Hardswish())
        self.of_frames, self.of_joints = (nn.Conv2d(channels // 4, channels, 1) for _ in range(2))

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        bodies = maps.unflatten(3, (-1, _JOINTS))
        pooled = self.squeeze(torch.cat([bodies.mean(4), bodies.mean(2).transpose(2, 3)], 2))
        frames, joints = self.of_frames(pooled[:, :, :-_JOINTS]), self.of_joints(pooled[:, :, -_JOINTS:])
        return (bodies * frames.sigmoid().unsqueeze(4) * joints.sigmoid().transpose(2, 3).unsqueeze(2)).flatten(3)


def _activated(main: nn.Module, shortcut: nn.Module | None = None) -> nn.Module:
    return nn.Sequential(_Residual(main, shortcut), nn.SiLU())


def _spatial(inputs: int, outputs: int) -> nn.Module:
    main = nn.Sequential(_GraphConvolution(inputs, outputs), nn.BatchNorm2d(outputs))
    return _activated(main, _convolve_and_norm(inputs, outputs) if inputs != outputs else None)


def _halve_frames(channels: int) -> nn.Module:
    wide = 2 * channels
    main = nn.Sequential(
        *(_convolve_and_norm(channels, wide), nn.SiLU()),
        *(_convolve_and_norm(wide, wide, _WINDOW, stride=2, groups=wide), nn.SiLU()),
        _convolve_and_norm(wide, channels),
    )
    return _Residual(main, _convolve_and_norm(channels, channels, stride=2))


def _attention(channels: int) -> nn.Module:
    return _activated(nn.Sequential(_JointAttention(channels), nn.BatchNorm2d(channels)))


class _Branches(nn.Module):
    """One branch each for the joints, their velocities and the bones."""

    parents: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("parents", torch.tensor(_PARENTS), persistent=False)
        self.branches = nn.ModuleList(
            nn.Sequential(
                *(nn.BatchNorm2d(6), _spatial(6, 64), _activated(_convolve_and_norm(64, 64, _WINDOW))),
                *(_spatial(64, 48), _attention(48), _spatial(48, 16), _attention(16)),
            )
            for _ in range(3)
        )

    def forward(self, joints: torch.Tensor) -> torch.Tensor:
        """`joints` is by sample, frame, body, joint and axis."""
        bones = joints - joints.index_select(3, self.parents)
        moves = torch.cat([joints[:, 1:-1] - joints[:, :-2], joints[:, 2:] - joints[:, :-2]], 4)
        views = (
            torch.cat([joints, joints - joints[:, :, :, 1:2]], 4),
            F.pad(moves, (0, 0, 0, 0, 0, 0, 0, joints.shape[1] - moves.shape[1])),
            torch.cat([bones, (bones / (bones.norm(dim=4, keepdim=True) + 1e-4)).arccos()], 4),
        )
        maps = (view.flatten(2, 3).permute(0, 3, 1, 2) for view in views)
        return torch.cat([branch(each) for branch, each in zip(self.branches, maps, strict=True)], 1)


def efficientgcn_b0() -> tuple[nn.Module, int]:
    network = nn.Sequential(
        _Branches(),
        *(_spatial(48, 64), _halve_frames(64), _attention(64)),
        *(_spatial(64, 128), _halve_frames(128), _attention(128)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.25)),
    )
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and layer.bias is not None:
            nn.init.kaiming_normal_(layer.weight, mode="fan_out")
            nn.init.zeros_(layer.bias)
    return network, 128
