"""Pretrained encoders from timm and transformers, which are imported only when one is built."""

import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import nn

from earl_ray.cache.weights import Weights


class Frozen(nn.Module):
    """An encoder that neither learns nor leaves evaluation mode."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return self

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.encoder(inputs)


class ImageEncoder(nn.Module):
    """The class token where the model has one, and else the mean over the image."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = getattr(model, "vision_model", model)
        self.has_class_token = any(
            name.endswith(("cls_token", "class_embedding")) for name, _ in self.model.named_parameters()
        )
        resizes = "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if resizes else {}

    def outputs(self, inputs: torch.Tensor, **options: bool) -> Any:
        """All that the model returns."""
        return self.model(pixel_values=inputs, **self._options, **options)

    def states(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.outputs(inputs).last_hidden_state

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        states = self.states(inputs)
        if states.dim() == 4:
            return states.mean((2, 3))
        return states[:, 0] if self.has_class_token else states.mean(1)


class TextEncoder(nn.Module):
    """The mean over a text's tokens. Its input is by sample, then (id, segment, mask), then token."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model.get_encoder() if model.config.is_encoder_decoder else getattr(model, "text_model", model)
        self._has_segments = getattr(model.config, "type_vocab_size", 0) > 1

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        ids, segments, mask = tokens.unbind(1)
        options = {"token_type_ids": segments} if self._has_segments else {}
        states = self.model(input_ids=ids, attention_mask=mask, **options).last_hidden_state
        return (states * mask.unsqueeze(2)).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


def build_encoder(weights: Weights, image_size: int | None) -> tuple[nn.Module, int]:
    """For images of this size or, without one, for text. Also gives the width of its features."""
    encoder: nn.Module
    if weights.library == "timm":
        encoder = _timm_model(weights, image_size)
    else:
        encoder = (ImageEncoder if image_size else TextEncoder)(load_transformer(weights))
    example = torch.zeros(1, 3, image_size, image_size) if image_size else torch.ones(1, 3, 4, dtype=torch.int64)
    with torch.no_grad():
        width = encoder.eval()(example).shape[1]
    return encoder.train(), width


@contextmanager
def _transformers_kept_quiet() -> Iterator[None]:
    """Without its reports and progress bars. The caller's program gets its own choices back."""
    from transformers import logging

    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()


@_transformers_kept_quiet()
def load_transformer(weights: Weights) -> Any:
    """The Hugging Face model, with nothing fetched and none of a repository's code run."""
    import transformers

    # A model's config may name a kernel from the hub. None asks for torch's own.
    options: dict[str, Any] = {"trust_remote_code": False, "attn_implementation": None, "experts_implementation": None}
    if not weights.has_tensors:
        config = transformers.AutoConfig.from_pretrained(weights.folder, trust_remote_code=False)
        return transformers.AutoModel.from_config(config, dtype=torch.float32, **options)
    model, loading = transformers.AutoModel.from_pretrained(
        weights.folder,
        use_safetensors=True,
        # On a GPU, transformers would otherwise fetch kernels from the hub at each switch of training mode.
        use_kernels=False,
        dtype=torch.float32,
        output_loading_info=True,
        **options,
    )
    if missing := [name for name in loading["missing_keys"] if "pooler" not in name and "mask_token" not in name]:
        raise ValueError(f"The pretrained weights lack {missing[0]}, which would stay random.")
    return model


def load_tokenizer(weights: Weights) -> Any:
    """The model's tokenizer. It pads on the right, with the end-of-text token if it has no padding token."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(
        weights.folder, trust_remote_code=False, padding_side="right"
    )
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def _timm_model(weights: Weights, image_size: int | None) -> nn.Module:
    import timm

    is_fixed = json.loads((weights.folder / "config.json").read_text())["pretrained_cfg"].get("fixed_input_size")
    options: dict[str, Any] = {"img_size": image_size} if is_fixed and image_size != weights.image_size else {}
    return timm.create_model(f"local-dir:{weights.folder}", pretrained=weights.has_tensors, num_classes=0, **options)
