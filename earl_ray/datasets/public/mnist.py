"""MNIST (LeCun, Cortes and Burges, 1998)."""

from earl_ray.settings.dataset_facts import DatasetFacts, Download, numbered, protocol

# The mirror that torchvision uses.
_ADDRESS = "https://ossci-datasets.s3.amazonaws.com/mnist/"

MNIST = DatasetFacts(
    name="mnist",
    title="MNIST",
    about="28x28 handwritten digits",
    class_names=numbered(10),
    shape=(28, 28, 1),
    mean=(0.0,),
    std=(255.0,),
    flips=False,
    # The protocols of Buzzega et al. (2020).
    defaults=protocol("mlp", 5, 1, augment=False, batch_size=10),
    pixel_scenario_defaults={"tasks": 20, "batch_size": 128, "lr": 0.1},
    layouts="earl_ray.datasets.formats.packed:IDX",
    downloads=(
        Download(_ADDRESS + "train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
        Download(_ADDRESS + "train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"),
        Download(_ADDRESS + "t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"),
        Download(_ADDRESS + "t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"),
    ),
)
