"""What is known of a dataset without loading it. Each public dataset fills this in, under `datasets/public`."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Kind = Literal["images", "text", "numbers", "skeletons"]
VIT = "timm:vit_base_patch16_224.augreg2_in21k_ft_in1k"


class Download(NamedTuple):
    """One file at its makers' address."""

    url: str
    md5: str | None = None
    # An archive is unpacked into this subfolder. None leaves the file as it is.
    unpack_into: str | None = None

    @property
    def name(self) -> str:
        """The file's name."""
        return self.url.rpartition("/")[2]


def archives(base: str, *names: str) -> tuple[Download, ...]:
    """Archives whose addresses start alike, and which are unpacked side by side."""
    return tuple(Download(base + name, unpack_into=".") for name in names)


def in_bytes(*fractions: float) -> tuple[float, ...]:
    """Fractions of white, in the units of a stored pixel."""
    return tuple(255 * fraction for fraction in fractions)


def words(text: str) -> tuple[str, ...]:
    """The class names that the text lists with spaces between them."""
    return tuple(text.split())


def numbered(count: int, form: str = "{}", first: int = 0) -> tuple[str, ...]:
    """Names for classes that have only numbers: `form` filled in with each, counting from `first`."""
    return tuple(form.format(number) for number in range(first, first + count))


def protocol(backbone: str, tasks: int, epochs: int, **others: Any) -> dict[str, Any]:
    """A dataset's default settings. Those that are not given are the ones that the EARL paper uses most."""
    usual = {"lr": 0.03, "augment": True, "buffer_size": 500}
    return {"backbone": backbone, "tasks": tasks, "epochs": epochs, **usual, **others}


@dataclass(frozen=True, kw_only=True)
class DatasetFacts:
    """A dataset as planning sees it, with the protocol of the papers as its `defaults`."""

    # As the setting `dataset` takes it, and as papers write it.
    name: str
    title: str
    about: str
    kind: Kind = "images"
    class_names: tuple[str, ...] = ()
    # Height, width and channels, where every image has the same.
    shape: tuple[int, int, int] | None = None
    # Otherwise, the side that a network trained from scratch sees.
    image_size: int | None = None
    # Such a network's input is (pixel - mean) / std, in the units of the stored bytes. The defaults are ImageNet's.
    mean: tuple[float, ...] = in_bytes(0.485, 0.456, 0.406)
    std: tuple[float, ...] = in_bytes(0.229, 0.224, 0.225)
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
    # The default method in place of the protocol's, unless a given setting is one that it has no use for.
    preferred_method: str | None = None
    defaults: dict[str, Any] = field(default_factory=dict)
    # Those that differ under the scenarios `permuted` and `rotated`.
    pixel_scenario_defaults: dict[str, Any] = field(default_factory=dict)

    # Names the list of the `Layout`s that its files may have, as package.module:name. Planning does not import it.
    layouts: str = ""
    # In place of that, for a dataset that ships with a dependency: names the function that gives it.
    embedded: str = ""
    # Its official files or, if it cannot be downloaded, where to get it.
    downloads: tuple[Download, ...] = ()
    by_hand: str | None = None
    # For `noise: human`: the labels that people have given it since.
    human_labels: Download | None = None

    @property
    def classes(self) -> int:
        """The number of classes."""
        return len(self.class_names)
