"""The classes of the public datasets, in their official order."""


def _names(words: str) -> tuple[str, ...]:
    return tuple(words.split())


FASHION = _names("t-shirt trouser pullover dress coat sandal shirt sneaker bag ankle_boot")
CIFAR10 = _names("airplane automobile bird cat deer dog frog horse ship truck")
ANIMAL10N = _names("cat lynx wolf coyote cheetah jaguar chimpanzee orangutan hamster guinea_pig")
EUROSAT = _names(
    "AnnualCrop Forest HerbaceousVegetation Highway Industrial Pasture PermanentCrop Residential River SeaLake"
)
ISIC = _names("MEL BCC AKIEC BKL DF VASC")

CIFAR100_SUPERCLASSES = (
    _names("beaver dolphin otter seal whale"),
    _names("aquarium_fish flatfish ray shark trout"),
    _names("orchid poppy rose sunflower tulip"),
    _names("bottle bowl can cup plate"),
    _names("apple mushroom orange pear sweet_pepper"),
    _names("clock keyboard lamp telephone television"),
    _names("bed chair couch table wardrobe"),
    _names("bee beetle butterfly caterpillar cockroach"),
    _names("bear leopard lion tiger wolf"),
    _names("bridge castle house road skyscraper"),
    _names("cloud forest mountain plain sea"),
    _names("camel cattle chimpanzee elephant kangaroo"),
    _names("fox porcupine possum raccoon skunk"),
    _names("crab lobster snail spider worm"),
    _names("baby boy girl man woman"),
    _names("crocodile dinosaur lizard snake turtle"),
    _names("hamster mouse rabbit shrew squirrel"),
    _names("maple_tree oak_tree palm_tree pine_tree willow_tree"),
    _names("bicycle bus motorcycle pickup_truck train"),
    _names("lawn_mower rocket streetcar tank tractor"),
)
CIFAR100 = tuple(sorted(name for superclass in CIFAR100_SUPERCLASSES for name in superclass))

_THREE_WAY = _names("entailment neutral contradiction")
# In the paper's order of tasks.
NLI_TASKS = {
    "mnli": _THREE_WAY,
    "sick": _THREE_WAY,
    "rte": _names("entailment not_entailment"),
    "scitail": _names("entails neutral"),
    "qnli": _names("entailment not_entailment"),
    "snli": _THREE_WAY,
}
NLI = tuple(f"{task}:{label}" for task, labels in NLI_TASKS.items() for label in labels)


def numbered(count: int, form: str = "{}", first: int = 0) -> tuple[str, ...]:
    """Names for classes that have only numbers: `form` filled in with each, counting from `first`."""
    return tuple(form.format(number) for number in range(first, first + count))
