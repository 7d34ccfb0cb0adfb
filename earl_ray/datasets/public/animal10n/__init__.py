"""ANIMAL-10N (Song, Kim and Lee, 2019)."""

from earl_ray.settings.dataset_facts import DatasetFacts, protocol, words

ANIMAL10N = DatasetFacts(
    name="animal10n",
    title="ANIMAL-10N",
    about="five pairs of easily confused animals, labelled by volunteers",
    class_names=words("cat lynx wolf coyote cheetah jaguar chimpanzee orangutan hamster guinea_pig"),
    image_size=64,
    labels_are_true=False,
    by_hand="Request it at https://dm.kaist.ac.kr/datasets/animal-10n, and set data to the folder that holds "
    "training/ and testing/",
    defaults=protocol("resnet18", 5, 50),
    layouts="earl_ray.datasets.public.animal10n.reader:LAYOUTS",
)
