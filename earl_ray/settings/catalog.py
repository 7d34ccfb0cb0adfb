"""What is known of each dataset without loading it."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from earl_ray.settings import classes

Kind = Literal["images", "text", "numbers", "skeletons"]
VIT = "timm:vit_base_patch16_224.augreg2_in21k_ft_in1k"


def _in_bytes(*fractions: float) -> tuple[float, ...]:
    return tuple(255 * fraction for fraction in fractions)


@dataclass(frozen=True, kw_only=True)
class DatasetFacts:
    """A dataset as planning sees it, with the protocol of the papers as its `defaults`."""

    about: str
    kind: Kind = "images"
    class_names: tuple[str, ...] = ()
    # Height, width and channels, where every image has the same.
    shape: tuple[int, int, int] | None = None
    # Otherwise, the side that a network trained from scratch sees.
    image_size: int | None = None
    # Such a network's input is (pixel - mean) / std, in the units of the stored bytes. The defaults are ImageNet's.
    mean: tuple[float, ...] = _in_bytes(0.485, 0.456, 0.406)
    std: tuple[float, ...] = _in_bytes(0.229, 0.224, 0.225)
    # The value of a white pixel.
    brightest: int = 255
    # Whether a mirrored image keeps its class.
    flips: bool = True
    # Asymmetric noise cycles within blocks of this many consecutive classes. With None, it cycles through all.
    noise_block: int | None = None
    # The numbers of the classes in each superclass. All superclasses are of one size.
    superclasses: tuple[tuple[int, ...], ...] = ()
    # False: its own labels are noisy, so the true ones are not known.
    labels_are_true: bool = True
    # People have labelled it again, for `noise: human`.
    has_human_labels: bool = False
    # It ships with a dependency, and is read from no file.
    is_embedded: bool = False
    is_custom: bool = False
    # Of custom data: how many training samples it has.
    samples: int | None = None
    # Its samples are a table's numbers, categories and dates, or have such values beside their texts.
    has_table_values: bool = False
    # A class has a meaning only within its task, so no sample belongs to a class of another.
    has_classes_per_task: bool = False
    # How many tasks the data itself puts its samples into, and their epochs unless `epochs` is set.
    fixed_tasks: int | None = None
    task_epochs: tuple[int, ...] = ()
    # The `epochs` at which the methods' inner schedules reach the lengths in their papers.
    paper_epochs: int = 50
    # The epochs of plain cross-entropy that DivideMix and PuriDivER give it.
    paper_warmup_epochs: int = 10
    # Where to get a dataset that cannot be downloaded.
    by_hand: str | None = None
    # The default method in place of the protocol's, unless a given setting is one that it has no use for.
    preferred_method: str | None = None
    defaults: dict[str, Any] = field(default_factory=dict)
    # Those that differ under the scenarios `permuted` and `rotated`.
    pixel_scenario_defaults: dict[str, Any] = field(default_factory=dict)

    @property
    def classes(self) -> int:
        """The number of classes."""
        return len(self.class_names)


def _protocol(backbone: str, tasks: int, epochs: int, **others: Any) -> dict[str, Any]:
    usual = {"lr": 0.03, "augment": True, "buffer_size": 500}
    return {"backbone": backbone, "tasks": tasks, "epochs": epochs, **usual, **others}


DATASETS: dict[str, DatasetFacts] = {
    "digits": DatasetFacts(
        about="8x8 handwritten digits that ship with scikit-learn",
        class_names=classes.numbered(10),
        shape=(8, 8, 1),
        mean=(0.0,),
        std=(16.0,),
        brightest=16,
        is_embedded=True,
        flips=False,
        defaults=_protocol("mlp", 5, 50, lr=0.1, augment=False, buffer_size=100),
    ),
    "mnist": DatasetFacts(
        about="28x28 handwritten digits",
        class_names=classes.numbered(10),
        shape=(28, 28, 1),
        mean=(0.0,),
        std=(255.0,),
        flips=False,
        # The protocols of Buzzega et al. (2020).
        defaults=_protocol("mlp", 5, 1, augment=False, batch_size=10),
        pixel_scenario_defaults={"tasks": 20, "batch_size": 128, "lr": 0.1},
    ),
    "fashion_mnist": DatasetFacts(
        about="28x28 grey images of clothes",
        class_names=classes.FASHION,
        shape=(28, 28, 1),
        mean=(0.0,),
        std=(255.0,),
        defaults=_protocol("mlp", 5, 10, augment=False),
    ),
    "cifar10": DatasetFacts(
        about="32x32 photographs in 10 classes",
        class_names=classes.CIFAR10,
        shape=(32, 32, 3),
        mean=_in_bytes(0.4914, 0.4822, 0.4465),
        std=_in_bytes(0.2470, 0.2435, 0.2616),
        has_human_labels=True,
        defaults=_protocol("resnet18", 5, 50),
    ),
    "cifar100": DatasetFacts(
        about="32x32 photographs in 100 classes",
        class_names=classes.CIFAR100,
        shape=(32, 32, 3),
        mean=_in_bytes(0.5071, 0.4865, 0.4409),
        std=_in_bytes(0.2673, 0.2564, 0.2762),
        noise_block=5,
        has_human_labels=True,
        paper_warmup_epochs=30,
        superclasses=tuple(tuple(map(classes.CIFAR100.index, names)) for names in classes.CIFAR100_SUPERCLASSES),
        defaults=_protocol("resnet18", 10, 50),
    ),
    "animal10n": DatasetFacts(
        about="five pairs of easily confused animals, labelled by volunteers",
        class_names=classes.ANIMAL10N,
        image_size=64,
        labels_are_true=False,
        by_hand="Request it at https://dm.kaist.ac.kr/datasets/animal-10n, and set data to the folder that holds "
        "training/ and testing/",
        defaults=_protocol("resnet18", 5, 50),
    ),
    "food101n": DatasetFacts(
        about="101 dishes, labelled by web search",
        class_names=classes.numbered(101),
        image_size=224,
        labels_are_true=False,
        by_hand="Unpack https://www.kaggle.com/datasets/kuanghueilee/food-101n and "
        "http://data.vision.ee.ethz.ch/cvl/food-101.tar.gz side by side, and set data to the folder that holds "
        "Food-101N_release/ and food-101/",
        paper_epochs=20,
        defaults=_protocol(VIT, 5, 20),
    ),
    "webvision": DatasetFacts(
        about="the first 50 classes of WebVision's Google images",
        class_names=classes.numbered(50),
        image_size=224,
        labels_are_true=False,
        paper_epochs=30,
        defaults=_protocol("resnet34", 5, 30),
    ),
    "eurosat": DatasetFacts(
        about="64x64 satellite images of land use",
        class_names=classes.EUROSAT,
        image_size=64,
        defaults=_protocol(VIT, 5, 5),
    ),
    "isic": DatasetFacts(
        about="skin lesions of ISIC 2018, without naevi",
        class_names=classes.ISIC,
        image_size=224,
        defaults=_protocol(VIT, 3, 30),
    ),
    "glue_nli": DatasetFacts(
        about="six tasks of natural language inference",
        kind="text",
        class_names=classes.NLI,
        has_classes_per_task=True,
        fixed_tasks=6,
        task_epochs=(3, 20, 20, 20, 3, 3),
        defaults={
            "backbone": "hf:google-bert/bert-base-uncased",
            "tasks": 6,
            "batch_size": 16,
            "optimizer": "adamw",
            "lr": 3e-4,
            "weight_decay": 0.01,
            "augment": False,
            "buffer_size": 5000,
        },
    ),
    "ntu60": DatasetFacts(
        about="skeletons of 60 actions (NTU RGB+D), split by performer",
        kind="skeletons",
        class_names=classes.numbered(60, "A{:03}", first=1),
        by_hand="Request the skeleton files at https://rose1.ntu.edu.sg/dataset/actionRecognition/, and set data to "
        "the folder that holds them",
        paper_epochs=30,
        defaults=_protocol("efficientgcn_b0", 6, 30, augment=False),
    ),
    "custom": DatasetFacts(
        about="your own class folders, or table of images, text or numbers",
        labels_are_true=False,
        is_custom=True,
        by_hand="Set data to a folder of class folders, or to a table",
    ),
}

# Up to this side, images are seldom the photographs that a pretrained network knows.
_THUMBNAIL = 64
# A task gets about this many training steps at the default batch size, within 10 to 100 epochs.
_STEPS_PER_TASK = 1000
_DEFAULT_BATCH_SIZE = 32


def custom_facts(kind: Kind, class_names: tuple[str, ...], samples: int, side: int, tasks: int | None) -> DatasetFacts:
    """The protocol for a user's data. `side` is that of its largest image, and `tasks` counts its task column."""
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
        DATASETS["custom"],
        kind=kind,
        class_names=class_names,
        image_size=min(max(8, side), _THUMBNAIL) if kind == "images" else None,
        fixed_tasks=tasks,
        samples=samples,
        preferred_method="ridge",
        # A flip could turn one of the user's classes into another, and on easy data earl can leave a class out of its
        # buffer altogether.
        defaults=_protocol(
            backbone, task_count, epochs, augment=False, buffer_size=buffer_size, freeze=True, method="earl_plus"
        ),
    )
