import pytest
import torch
from torch import nn

from earl_ray.backbones import build_classifier, seeded
from earl_ray.backbones.layers import Convolution, HalvingMaxPool
from earl_ray.learn.inputs import Inputs
from earl_ray.learn.network import Network
from earl_ray.testing.trials import CPU


def outputs_and_gradient(layer, maps):
    maps = maps.clone().requires_grad_()
    outputs = layer(maps)
    weights = torch.arange(outputs.numel()).view(outputs.shape) % 7 - 3
    return outputs, torch.autograd.grad((outputs * weights).sum(), maps)[0]


@pytest.mark.parametrize("shape", [(2, 3, 4, 6), (2, 3, 5, 6), (0, 3, 4, 4)])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize("all_equal", [False, True])
def test_max_pooling_in_bf16_equals_torchs(shape, layout, all_equal):
    with seeded(0):
        # bf16 holds these whole numbers exactly, so no two are equal.
        distinct = torch.randperm(torch.Size(shape).numel()).view(shape) - 120
    maps = (distinct * (not all_equal)).to(torch.bfloat16, memory_format=layout)
    ours, torchs = (outputs_and_gradient(pool, maps) for pool in (HalvingMaxPool(), nn.MaxPool2d(2)))
    torch.testing.assert_close(ours, torchs, rtol=0, atol=0)


@pytest.mark.parametrize(("samples", "side", "stride"), [(9, 4, 1), (9, 8, 2), (2, 4, 1), (0, 4, 1)])
def test_a_convolution_in_bf16_trains_as_torchs(samples, side, stride):
    with seeded(0):
        # Sums of such small whole numbers are exact in bf16, in any order.
        maps, weight = torch.randint(-1, 2, (samples, 3, side, side)), torch.randint(-1, 2, (5, 3, 3, 3))
    outcomes = []
    for kind in (Convolution, nn.Conv2d):
        layer = kind(3, 5, 3, stride, padding=1, bias=False)
        layer.weight.detach().copy_(weight)
        with torch.autocast("cpu", torch.bfloat16):
            outputs, by_input = outputs_and_gradient(layer, maps.to(torch.bfloat16, memory_format=torch.channels_last))
            by_weight = torch.autograd.grad(layer(maps.bfloat16()).sum(), layer.weight)
        outcomes.append((outputs, by_input, by_weight))
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)


@pytest.mark.parametrize("sizes", [[3, 4, 4], [1, 4]])
def test_batches_that_share_a_pass_train_as_they_do_apart(sizes):
    with seeded(0):
        images = torch.randn(sum(sizes), 1, 8, 8, dtype=torch.float64)
    outcomes = []
    for shares_pass in (True, False):
        model = build_classifier("convnet", (8, 8, 1), 3, seed=0)
        if not shares_pass:
            model.features = nn.Sequential(*model.features)
        network = Network(model, CPU, "fp32")
        model.double()
        logits = network.train_on(Inputs(nn.Identity(), CPU.device), images, None, sizes, 0.5)
        outcomes.append((logits, network.gradients(logits.square().sum(), [*model.parameters()]), model.state_dict()))
    torch.testing.assert_close(*outcomes)
