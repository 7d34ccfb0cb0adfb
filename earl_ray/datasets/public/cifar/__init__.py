"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009), with the human labels of CIFAR-N (Wei et al., 2022)."""

from earl_ray.settings.dataset_facts import DatasetFacts, Download, in_bytes, protocol, words

_ADDRESS = "https://www.cs.toronto.edu/~kriz/"
_CIFAR_N = "https://github.com/UCSC-REAL/cifar-10-100n/raw/main/data/"

_SUPERCLASSES = (
    words("beaver dolphin otter seal whale"),
    words("aquarium_fish flatfish ray shark trout"),
    words("orchid poppy rose sunflower tulip"),
    words("bottle bowl can cup plate"),
    words("apple mushroom orange pear sweet_pepper"),
    words("clock keyboard lamp telephone television"),
    words("bed chair couch table wardrobe"),
    words("bee beetle butterfly caterpillar cockroach"),
    words("bear leopard lion tiger wolf"),
    words("bridge castle house road skyscraper"),
    words("cloud forest mountain plain sea"),
    words("camel cattle chimpanzee elephant kangaroo"),
    words("fox porcupine possum raccoon skunk"),
    words("crab lobster snail spider worm"),
    words("baby boy girl man woman"),
    words("crocodile dinosaur lizard snake turtle"),
    words("hamster mouse rabbit shrew squirrel"),
    words("maple_tree oak_tree palm_tree pine_tree willow_tree"),
    words("bicycle bus motorcycle pickup_truck train"),
    words("lawn_mower rocket streetcar tank tractor"),
)
_HUNDRED_CLASSES = tuple(sorted(name for superclass in _SUPERCLASSES for name in superclass))


CIFAR10 = DatasetFacts(
    name="cifar10",
    title="CIFAR-10",
    about="32x32 photographs in 10 classes",
    class_names=words("airplane automobile bird cat deer dog frog horse ship truck"),
    shape=(32, 32, 3),
    mean=in_bytes(0.4914, 0.4822, 0.4465),
    std=in_bytes(0.2470, 0.2435, 0.2616),
    defaults=protocol("resnet18", 5, 50),
    layouts="earl_ray.datasets.public.cifar.reader:CIFAR10_LAYOUTS",
    downloads=(Download(_ADDRESS + "cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"),),
    human_labels=Download(_CIFAR_N + "CIFAR-10_human.pt", "96644db5574813cae939af5f7f2a0aec"),
)

CIFAR100 = DatasetFacts(
    name="cifar100",
    title="CIFAR-100",
    about="32x32 photographs in 100 classes",
    class_names=_HUNDRED_CLASSES,
    shape=(32, 32, 3),
    mean=in_bytes(0.5071, 0.4865, 0.4409),
    std=in_bytes(0.2673, 0.2564, 0.2762),
    noise_block=5,
    paper_warmup_epochs=30,
    superclasses=tuple(tuple(map(_HUNDRED_CLASSES.index, names)) for names in _SUPERCLASSES),
    defaults=protocol("resnet18", 10, 50),
    layouts="earl_ray.datasets.public.cifar.reader:CIFAR100_LAYOUTS",
    downloads=(Download(_ADDRESS + "cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"),),
    human_labels=Download(_CIFAR_N + "CIFAR-100_human.pt", "a67b45c1d7992051865b5c755bd68bb1"),
)
