import pytest
import torch
from torch import nn

from earl_ray.backbones import Classifier, build_classifier, seeded
from earl_ray.backbones.layers import HalvingMaxPool
from earl_ray.learn.inputs import Inputs
from earl_ray.learn.network import Network
from earl_ray.testing.trials import CPU


def pooled_and_gradient(pool, maps):
    maps = maps.clone().requires_grad_()
    pooled = pool(maps)
    weights = torch.arange(pooled.numel()).view(pooled.shape) % 7 - 3
    return pooled, torch.autograd.grad((pooled * weights).sum(), maps)[0]


@pytest.mark.parametrize("shape", [(2, 3, 4, 6), (2, 3, 5, 6), (0, 3, 4, 4)])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize("all_equal", [False, True])
def test_max_pooling_in_bf16_equals_torchs(shape, layout, all_equal):
    with seeded(0):
        # bf16 holds these whole numbers exactly, so no two are equal.
        distinct = torch.randperm(torch.Size(shape).numel()).view(shape) - 120
    maps = (distinct * (not all_equal)).to(torch.bfloat16, memory_format=layout)
    ours, torchs = (pooled_and_gradient(pool, maps) for pool in (HalvingMaxPool(), nn.MaxPool2d(2)))
    torch.testing.assert_close(ours, torchs, rtol=0, atol=0)


@pytest.mark.parametrize("kernel", [1, 3, 7])
def test_a_strided_convolution_of_one_pixel_has_the_gradient_of_fp32_in_bf16(kernel):
    gradients = []
    for precision in ("fp32", "bf16"):
        with seeded(0):
            convolution, pixels = nn.Conv2d(64, 64, kernel, stride=2, padding=kernel // 2), torch.randn(32, 64, 1, 1)
            network = Network(Classifier(nn.Sequential(convolution, nn.Flatten()), 64, 3), CPU, precision)
        loss = network.forward(network.model, pixels.to(memory_format=torch.channels_last)).square().mean()
        # Memory that is freed here is what a faulty kernel would read.
        torch.full((10**6,), torch.nan)
        gradients += network.gradients(loss, [convolution.weight])
    assert (gradients[0] - gradients[1]).norm() < 0.02 * gradients[0].norm()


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
