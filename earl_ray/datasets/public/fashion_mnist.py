"""Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017)."""

from earl_ray.settings.dataset_facts import DatasetFacts, Download, protocol, words

_ADDRESS = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"

FASHION_MNIST = DatasetFacts(
    name="fashion_mnist",
    title="Fashion-MNIST",
    about="28x28 grey images of clothes",
    class_names=words("t-shirt trouser pullover dress coat sandal shirt sneaker bag ankle_boot"),
    shape=(28, 28, 1),
    mean=(0.0,),
    std=(255.0,),
    defaults=protocol("mlp", 5, 10, augment=False),
    layouts="earl_ray.datasets.formats.packed:IDX",
    downloads=(
        Download(_ADDRESS + "train-images-idx3-ubyte.gz", "8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
        Download(_ADDRESS + "train-labels-idx1-ubyte.gz", "25c81989df183df01b3e8a0aad5dffbe"),
        Download(_ADDRESS + "t10k-images-idx3-ubyte.gz", "bef4ecab320f06d8554ea6380940ec79"),
        Download(_ADDRESS + "t10k-labels-idx1-ubyte.gz", "bb300cfdad3c16e7a12a480ee83cd310"),
    ),
)
