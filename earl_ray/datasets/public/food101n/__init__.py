"""Food-101N (Lee et al., 2018), tested on Food-101."""

from earl_ray.settings.dataset_facts import VIT, DatasetFacts, numbered, protocol

FOOD101N = DatasetFacts(
    name="food101n",
    title="Food-101N",
    about="101 dishes, labelled by web search",
    class_names=numbered(101),
    image_size=224,
    labels_are_true=False,
    by_hand="Unpack https://www.kaggle.com/datasets/kuanghueilee/food-101n and "
    "http://data.vision.ee.ethz.ch/cvl/food-101.tar.gz side by side, and set data to the folder that holds "
    "Food-101N_release/ and food-101/",
    paper_epochs=20,
    defaults=protocol(VIT, 5, 20),
    layouts="earl_ray.datasets.public.food101n.reader:LAYOUTS",
)
