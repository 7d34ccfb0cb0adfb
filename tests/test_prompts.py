"""The methods for pretrained vision transformers."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import earl_ray
from tests.support.trials import begin, finish

QUICK = {"epochs": 1, "tasks": 2, "train_per_class": 4, "precision": "fp32"}
IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def test_l2p_takes_the_nearest_prompts_and_pulls_their_keys(tiny):
    sizes = {"prompt_pool": 3, "prompt_length": 2, "l2p_top": 2, "batch_size": 2}
    l2p = begin(method="l2p", backbone=tiny("test_vit"), **sizes, **QUICK).trainer.learner.bench.model.features
    vit = l2p.vit.encoder
    queries = vit.forward_features(IMAGES)[:, 0]
    l2p.keys.data = torch.stack([-queries[0], 0.1 * queries[0], 5 * queries[1]])
    tokens = torch.cat([l2p.prompts[[1, 2]].reshape(1, 4, -1), vit._pos_embed(vit.patch_embed(IMAGES[:1]))], 1)
    features = l2p(IMAGES)
    torch.testing.assert_close(features[0], vit.norm(vit.blocks(tokens))[0, :4].mean(0), atol=1e-5, rtol=1e-4)
    pull = -0.1 * sum(F.cosine_similarity(query, l2p.keys[key], dim=0) for query in queries for key in (1, 2)) / 2
    torch.testing.assert_close(*(torch.autograd.grad(loss, l2p.keys)[0] for loss in (features[:, 0].sum(), pull)))


def test_coda_prompt_prefixes_keys_and_values_with_its_weighted_components(tiny):
    coda = begin(
        method="coda_prompt", backbone=tiny("test_vit"), prompt_pool=4, **QUICK
    ).trainer.learner.bench.model.features
    coda.begin_task(0)
    vit = coda.vit.encoder
    query, tokens = vit.forward_features(IMAGES[:1])[0, 0], vit._pos_embed(vit.patch_embed(IMAGES[:1]))[0]
    for layer, block in enumerate(vit.blocks):
        queries, keys, values = block.attn.qkv(block.norm1(tokens)).chunk(3, 1)
        if layer < 5:
            fits = [F.cosine_similarity(query * coda.attention[layer, m], coda.keys[layer, m], dim=0) for m in (0, 1)]
            prompt = sum(fit * coda.components[layer, m].view(8, -1) for m, fit in enumerate(fits))
            keys, values = torch.cat([prompt[:4], keys]), torch.cat([prompt[4:], values])
        heads = zip(*(each.chunk(block.attn.num_heads, 1) for each in (queries, keys, values)), strict=True)
        tokens = tokens + block.attn.proj(
            torch.cat([(q @ k.T / q.shape[1] ** 0.5).softmax(1) @ v for q, k, v in heads], 1)
        )
        tokens = tokens + block.mlp(block.norm2(tokens))
    torch.testing.assert_close(coda(IMAGES[:1])[0], vit.norm(tokens)[0], atol=1e-5, rtol=1e-4)


def test_coda_prompt_leaves_earlier_components_alone_and_starts_new_ones_at_right_angles(tiny):
    training = begin(method="coda_prompt", backbone=tiny("test_vit"), prompt_pool=4, **QUICK)
    keys = training.trainer.learner.bench.model.features.keys.detach()
    next(training.epochs())
    first = keys[:, :2].clone()
    training.trainer.learner.bench.model.features.begin_task(1)
    torch.testing.assert_close(keys[:, 2:] @ keys.mT, torch.eye(4)[2:].expand(5, 2, 4), atol=1e-5, rtol=0)
    finish(training)
    assert torch.equal(keys[:, :2], first)


@pytest.mark.parametrize("method", ["l2p", "coda_prompt"])
def test_without_a_buffer_only_the_prompts_and_the_tasks_own_outputs_learn(tiny, method):
    training = begin(method=method, backbone=tiny("vit"), prompt_pool=6, **QUICK)
    model = training.trainer.learner.bench.model
    next(training.epochs())
    before = {name: each.clone() for name, each in model.state_dict().items()}
    finish(training)
    moved = {name for name, each in model.state_dict().items() if not torch.equal(each, before[name])}
    assert {"head.weight", "features.keys"} <= moved and not any("vit" in name for name in moved)
    assert torch.equal(model.head.weight[:5], before["head.weight"][:5])


def test_slca_moves_its_backbone_a_hundred_times_more_slowly(tiny):
    def first_moves(rate):
        training = begin(method="slca", backbone=tiny("test_vit"), slca_backbone_rate=rate, lr=1.0, **QUICK)
        weights = [
            training.trainer.learner.bench.model.features.cls_token,
            training.trainer.learner.bench.model.head.weight,
        ]
        before = [each.detach().clone() for each in weights]
        next(training.epochs())
        return [each.detach() - old for each, old in zip(weights, before, strict=True)]

    slow, fast = first_moves(None), first_moves(1.0)
    torch.testing.assert_close([100 * slow[0], slow[1]], fast, rtol=1e-3, atol=1e-5)


def test_slca_fits_a_gaussian_to_each_class_and_trains_on_from_the_unaligned_head(tiny):
    training = begin(method="slca", backbone=tiny("test_vit"), **QUICK)
    next(training.epochs())
    first_rows = training.trainer.learner.bench.model.head.weight[:5].clone()
    finish(training)
    bench, alignment = training.trainer.learner.bench, training.trainer.learner.parts[-1]
    features = bench.network.embed(bench.inputs, np.flatnonzero(bench.labels == 9))
    np.testing.assert_allclose(alignment._means[9], features.mean(0), atol=1e-5)
    covariance = alignment._cholesky_factors[9] @ alignment._cholesky_factors[9].T
    np.testing.assert_allclose(covariance, np.cov(features.T) + 1e-4 * np.eye(64), atol=1e-5)
    aligned = bench.model.head.weight.clone()
    alignment.begin_task(None, None)
    assert not torch.equal(bench.model.head.weight, aligned) and torch.equal(bench.model.head.weight[:5], first_rows)


def test_slca_takes_an_earlier_class_from_its_buffer_as_the_features_are_now(tiny):
    training = begin(method="slca", backbone=tiny("test_vit"), **{**QUICK, "buffer_size": 40})
    finish(training)
    bench, alignment = training.trainer.learner.bench, training.trainer.learner.parts[-1]
    features = bench.network.embed(bench.inputs, bench.buffer.ids[bench.labels[bench.buffer.ids] == 0])
    assert len(features)
    np.testing.assert_allclose(alignment._means[0], features.mean(0), atol=1e-5)


def test_prompts_need_a_transformer(tiny):
    with pytest.raises(earl_ray.InputError, match="prompts a ViT"):
        earl_ray.run(method="l2p", backbone=tiny("resnet"))
