"""The datasets, by the names that the setting `dataset` takes, and the protocol for a user's own."""

from dataclasses import replace
from pkgutil import resolve_name

from earl_ray.settings.dataset_facts import DatasetFacts, Kind, in_bytes, protocol

# Lists of the datasets have this order.
_PUBLIC = (
    "earl_ray.datasets.public.digits:DIGITS",
    "earl_ray.datasets.public.mnist:MNIST",
    "earl_ray.datasets.public.fashion_mnist:FASHION_MNIST",
    "earl_ray.datasets.public.cifar:CIFAR10",
    "earl_ray.datasets.public.cifar:CIFAR100",
    "earl_ray.datasets.public.animal10n:ANIMAL10N",
    "earl_ray.datasets.public.food101n:FOOD101N",
    "earl_ray.datasets.public.webvision:WEBVISION",
    "earl_ray.datasets.public.eurosat:EUROSAT",
    "earl_ray.datasets.public.isic:ISIC",
    "earl_ray.datasets.public.glue_nli:GLUE_NLI",
    "earl_ray.datasets.public.ntu60:NTU60",
)
CUSTOM = DatasetFacts(
    name="custom",
    title="Custom data",
    about="your own class folders, or table of images, text or numbers",
    labels_are_true=False,
    is_custom=True,
    by_hand="Set data to a folder of class folders, or to a table",
)
DATASETS: dict[str, DatasetFacts] = {facts.name: facts for facts in (*map(resolve_name, _PUBLIC), CUSTOM)}

# Up to this side, images are seldom the photographs that a pretrained network knows.
_THUMBNAIL = 64
# A task gets about this many training steps at the default batch size, within 10 to 100 epochs.
_STEPS_PER_TASK = 1000
_DEFAULT_BATCH_SIZE = 32
# Of a user's text, about 1,500 words are read. An encoder that learns needs far more memory for each token.
OWN_TOKENS = 2048
OWN_TOKENS_TO_TRAIN = 512
# The default encoder was trained on texts of this many tokens.
OWN_TEXT_WINDOW = 128
_WHOLE_INPUTS = {"image_fit": "whole", "max_tokens": OWN_TOKENS, "text_window": OWN_TEXT_WINDOW, "char_ngrams": True}

# The mean and the deviation of ImageNet's three channels, averaged, for grey images.
_GREY_MEAN, _GREY_DEVIATION = 0.449, 0.226


def facts_of(dataset: str) -> DatasetFacts:
    """What is known without loading it of any value of the setting `dataset`. A user's function gives custom data."""
    return DATASETS.get(dataset, CUSTOM)


def custom_facts(kind: Kind, class_names: tuple[str, ...], samples: int, side: int, tasks: int | None) -> DatasetFacts:
    """The protocol for a user's data. `side` is the longest of its images, and `tasks` counts its task column."""
    is_thumbnail = kind == "images" and side <= _THUMBNAIL
    backbone = {
        "images": "convnet" if is_thumbnail else "timm:resnet18.a1_in1k",
        "text": "hf:sentence-transformers/all-MiniLM-L6-v2",
        "numbers": "mlp",
    }[kind]
    task_count = tasks or min(5, max(1, len(class_names) // 2))
    # An even number, because amnesia alternates two kinds of epoch.
    epochs = 2 * min(50, max(5, round(_STEPS_PER_TASK * _DEFAULT_BATCH_SIZE * task_count / samples / 2)))
    # The papers' 500, or 20 for each class. Small data keeps only a tenth of its samples, or 10 for each class.
    buffer_size = min(max(500, 20 * len(class_names)), max(10 * len(class_names), samples // 10))
    return replace(
        CUSTOM,
        kind=kind,
        class_names=class_names,
        image_size=min(max(8, side), _THUMBNAIL) if kind == "images" else None,
        fixed_tasks=tasks,
        samples=samples,
        preferred_method="ridge",
        # A flip could turn one of the user's classes into another, and on easy data earl can leave a class out of its
        # buffer altogether.
        defaults=protocol(
            backbone, task_count, epochs, augment=False, buffer_size=buffer_size, freeze=True, method="earl_plus"
        )
        | _WHOLE_INPUTS,
    )


def with_image_shape(facts: DatasetFacts, shape: tuple[int, int, int]) -> DatasetFacts:
    """The facts of a user's images that are stored as they came, with this height, width and number of channels."""
    facts = replace(facts, shape=shape)
    return replace(facts, mean=in_bytes(_GREY_MEAN), std=in_bytes(_GREY_DEVIATION)) if shape[2] == 1 else facts
