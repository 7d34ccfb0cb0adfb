"""EfficientGCN-B0 (Song et al., 2021) for NTU's skeletons, with separable temporal layers.

Maps are by sample, channel, frame and joint. The bodies lie side by side along the joints and never mix.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

# The joint in the middle of the spine, and each joint's neighbour towards it.
_CENTRE = 1
_PARENTS = (1, 1, 20, 2, 20, 4, 5, 6, 20, 8, 9, 10, 0, 12, 13, 14, 0, 16, 17, 18, 1, 22, 7, 24, 11)
_JOINTS = len(_PARENTS)
# A graph convolution has weights for a joint itself, for its neighbours, and for theirs.
_HOPS = 3
# The frames that a temporal convolution spans.
_WINDOW = 5
# The input has a branch each for positions, velocities and bones. Each reads two vectors of three axes for a joint.
_BRANCHES = 3
_BRANCH_INPUTS = 6
# The channels after each block of a branch, and after each block of the main stream that the branches feed.
_BRANCH_CHANNELS = (64, 48, 16)
_MAIN_CHANNELS = (64, 128)
# Inside them, attention has this many times fewer channels, and a temporal layer this many times more.
_ATTENTION_REDUCTION = 4
_TEMPORAL_EXPANSION = 2
_DROPOUT = 0.25
# Added to a bone's length before dividing by it, because the bones of an absent body have none.
_LEAST_LENGTH = 1e-4


def efficientgcn_b0() -> tuple[nn.Module, int]:
    """The feature extractor, and the width of its features."""
    layers: list[nn.Module] = [_Branches()]
    channels = _BRANCHES * _BRANCH_CHANNELS[-1]
    for wider in _MAIN_CHANNELS:
        layers += [_spatial(channels, wider), _halve_frames(wider), _attention(wider)]
        channels = wider
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(_DROPOUT))
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and layer.bias is not None:
            nn.init.kaiming_normal_(layer.weight, mode="fan_out")
            nn.init.zeros_(layer.bias)
    return network, channels


def adjacency() -> np.ndarray:
    """For 0, 1 and 2 hops, each joint's weights on those that far away. Over all three they sum to 1."""
    is_linked = np.eye(_JOINTS)
    is_linked[range(_JOINTS), _PARENTS] = 1
    is_linked[_PARENTS, range(_JOINTS)] = 1
    at_most = np.array([np.linalg.matrix_power(is_linked, hops) > 0 for hops in range(_HOPS)], float)
    exactly = np.diff(at_most, axis=0, prepend=0)
    return exactly / at_most[-1].sum(0)


class _Branches(nn.Module):
    """One branch each for the joints' positions, their velocities and the bones, with their outputs stacked."""

    parents: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("parents", torch.tensor(_PARENTS), persistent=False)
        self.branches = nn.ModuleList(_branch() for _ in range(_BRANCHES))

    def forward(self, joints: torch.Tensor) -> torch.Tensor:
        """`joints` is by sample, frame, body, joint and axis."""
        inputs = (_positions(joints), _velocities(joints), _bones(joints, self.parents))
        maps = (each.flatten(2, 3).permute(0, 3, 1, 2) for each in inputs)
        return torch.cat([branch(each) for branch, each in zip(self.branches, maps, strict=True)], 1)


def _positions(joints: torch.Tensor) -> torch.Tensor:
    """Each joint's place in the room, and relative to its body's centre."""
    centres = joints[:, :, :, _CENTRE : _CENTRE + 1]
    return torch.cat([joints, joints - centres], -1)


def _velocities(joints: torch.Tensor) -> torch.Tensor:
    """Each joint's move over the next frame and over the next two. The last two frames get zeros."""
    start = joints[:, :-2]
    moves = torch.cat([joints[:, 1:-1] - start, joints[:, 2:] - start], -1)
    missing_frames = joints.shape[1] - moves.shape[1]
    # F.pad takes a pair for each dimension, from the last back: axis, joint, body and frame.
    return F.pad(moves, (0, 0, 0, 0, 0, 0, 0, missing_frames))


def _bones(joints: torch.Tensor, parents: torch.Tensor) -> torch.Tensor:
    """The vector to each joint from its parent, and its angles with the three axes."""
    bones = joints - joints.index_select(3, parents)
    lengths = bones.norm(dim=-1, keepdim=True) + _LEAST_LENGTH
    return torch.cat([bones, (bones / lengths).arccos()], -1)


def _branch() -> nn.Module:
    first, second, third = _BRANCH_CHANNELS
    return nn.Sequential(
        nn.BatchNorm2d(_BRANCH_INPUTS),
        _spatial(_BRANCH_INPUTS, first),
        _residual_and_activation(_convolve_and_norm(first, first, _WINDOW)),
        _spatial(first, second),
        _attention(second),
        _spatial(second, third),
        _attention(third),
    )


def _spatial(inputs: int, outputs: int) -> nn.Module:
    """A layer that mixes the joints of each frame."""
    main = nn.Sequential(_GraphConvolution(inputs, outputs), nn.BatchNorm2d(outputs))
    shortcut = _convolve_and_norm(inputs, outputs) if inputs != outputs else None
    return _residual_and_activation(main, shortcut)


def _halve_frames(channels: int) -> nn.Module:
    """A separable temporal layer: it widens, convolves each channel on its own over the frames, and narrows."""
    wide = _TEMPORAL_EXPANSION * channels
    main = nn.Sequential(
        _convolve_and_norm(channels, wide),
        nn.SiLU(),
        _convolve_and_norm(wide, wide, _WINDOW, stride=2, groups=wide),
        nn.SiLU(),
        _convolve_and_norm(wide, channels),
    )
    return _Residual(main, _convolve_and_norm(channels, channels, stride=2))


def _attention(channels: int) -> nn.Module:
    return _residual_and_activation(nn.Sequential(_JointAttention(channels), nn.BatchNorm2d(channels)))


def _residual_and_activation(main: nn.Module, shortcut: nn.Module | None = None) -> nn.Module:
    return nn.Sequential(_Residual(main, shortcut), nn.SiLU())


def _convolve_and_norm(inputs: int, outputs: int, window: int = 1, stride: int = 1, groups: int = 1) -> nn.Sequential:
    """The window and the stride are along the frames."""
    convolution = nn.Conv2d(inputs, outputs, (window, 1), stride=(stride, 1), padding=(window // 2, 0), groups=groups)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class _Residual(nn.Module):
    """The sum of a main path and a shortcut, which by default is the input itself."""

    def __init__(self, main: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.main = main
        self.shortcut = shortcut or nn.Identity()

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return self.main(maps) + self.shortcut(maps)


class _GraphConvolution(nn.Module):
    """Each joint sums what the joints at each distance send it. `edges` learns how much each link counts."""

    graph: torch.Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.by_hop = nn.Conv2d(inputs, _HOPS * outputs, 1)
        self.register_buffer("graph", torch.tensor(adjacency(), dtype=torch.get_default_dtype()), persistent=False)
        self.edges = nn.Parameter(torch.ones_like(self.graph))

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        by_hop = self.by_hop(maps).unflatten(3, (-1, _JOINTS)).unflatten(1, (_HOPS, -1))
        # n sample, k hop, c channel, t frame, m body, v sending joint, w receiving joint.
        return torch.einsum("nkctmv,kvw->nctmw", by_hop, self.graph * self.edges).flatten(3)


class _JointAttention(nn.Module):
    """Weighs each frame and each joint of a body."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        narrow = channels // _ATTENTION_REDUCTION
        self.squeeze = nn.Sequential(_convolve_and_norm(channels, narrow), nn.Hardswish())
        self.of_frames = nn.Conv2d(narrow, channels, 1)
        self.of_joints = nn.Conv2d(narrow, channels, 1)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        # By sample, channel, frame, body and joint.
        bodies = maps.unflatten(3, (-1, _JOINTS))
        frame_means = bodies.mean(4)
        joint_means = bodies.mean(2).transpose(2, 3)
        # Both kinds of mean pass through one layer, end to end.
        squeezed = self.squeeze(torch.cat([frame_means, joint_means], 2))
        frame_weights = self.of_frames(squeezed[:, :, :-_JOINTS]).sigmoid()
        joint_weights = self.of_joints(squeezed[:, :, -_JOINTS:]).sigmoid()
        return (bodies * frame_weights.unsqueeze(4) * joint_weights.transpose(2, 3).unsqueeze(2)).flatten(3)
